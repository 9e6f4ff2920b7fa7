import jax
import numpy as np
import pytest

from blade_tpu.envs import device
from blade_tpu.envs.maze import layout
from blade_tpu.envs.maze.doors import Maze
from blade_tpu.errors import InputError
from tests.support import tiny

NOOP, UP, DOWN, LEFT, RIGHT = range(5)
SMALL = "#####\n#.@.#\n#111#\n#...#\n#####"


def play(actions, text=SMALL, bits=None, **settings):
    config = tiny(**{"maze_layout": text, "random_doors": (), "episode_steps": 200} | settings)
    maze = Maze(config)

    def step(episode, inputs):
        episode = device.advance(maze, episode, *inputs)
        return episode, (episode.state, device.timestep(maze, episode))

    bits = np.zeros(len(actions)) if bits is None else bits
    inputs = np.int32(actions), np.uint32([bits, bits]).T
    return jax.device_get(
        jax.lax.scan(step, device.start(maze, inputs[1][0], config.episode_steps), inputs)[1]
    )


def test_a_door_starts_in_the_middle_and_bounces():
    assert play([NOOP] * 6)[0].door_column[:, 0].tolist() == [3, 2, 1, 2, 3, 2]


def test_walls_and_doors_block_the_agent_and_the_agent_turns_a_door_round():
    states, steps = play([DOWN, DOWN, NOOP, DOWN, DOWN])
    assert states.agent[:, 0].tolist() == [1, 2, 2, 3, 3]
    assert states.door_column[:, 0].tolist() == [3, 3, 3, 2, 1]
    assert steps.rooms.tolist() == [1, 1, 1, 3, 3]


def test_a_random_door_follows_its_own_bit_and_turns_at_the_end():
    states, _ = play([NOOP] * 5, bits=[0, 2, 1, 1, 0], random_doors=(1,))
    assert states.door_column[:, 0].tolist() == [1, 2, 3, 2, 1]


def test_the_view_is_five_by_five_around_the_agent():
    view = play([LEFT])[1].observation[0]
    assert (view.sum(-1) == 255).all()
    drawn = ["".join(".#1"[kind] for kind in row) for row in view.argmax(-1)]
    assert drawn == ["#####", "#####", "##...", "##..1", "##..."]


def test_a_four_step_limit_gives_first_mid_mid_mid_last_first():
    states, steps = play([RIGHT] * 6, episode_steps=4)
    assert steps.last.tolist() == [False, False, False, True, False, False]
    assert steps.first.tolist() == [False, False, False, False, True, False]
    assert not steps.terminal.any()
    assert states.agent[4].tolist() == [1, 2]


def test_prizes_pay_for_each_step_on_them_and_look_like_floor():
    actions = [LEFT, NOOP, RIGHT, RIGHT, NOOP, NOOP]
    steps = play(actions, SMALL.replace(".@.", "+@$"), episode_steps=4)[1]
    assert steps.reward.tolist() == pytest.approx([0.1, 0.1, 0, 1, 0, 0])
    assert steps.score.tolist() == pytest.approx([0.1, 0.2, 0.2, 1.2, 0, 0])
    plain = play(actions, episode_steps=4)[1]
    np.testing.assert_array_equal(steps.observation, plain.observation)
    np.testing.assert_array_equal(steps.rooms, plain.rooms)


@pytest.mark.parametrize("name", ["doors", "long"])
def test_shipped_layouts_have_four_doors_and_five_rooms(name):
    shipped = layout.read(name)
    assert ([lane.digit for lane in shipped.lanes], shipped.num_rooms) == ([1, 2, 3, 4], 5)


@pytest.mark.parametrize(
    "typed",
    [SMALL.replace("\n", "\r\n"), "\ufeff" + SMALL + "\n", "\n" + SMALL.replace("\n", " \t\n\n")],
)
def test_files_as_people_save_them_read_the_same(typed, tmp_path):
    path = tmp_path / "mon dédale.txt"
    path.write_bytes(typed.encode())
    assert layout.read(str(path)).text == SMALL


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALL.replace("@", "."), "line 5, column 5: the maze ends without a start"),
        (SMALL.replace("#...#", "#..@#"), "line 4, column 4: a second start"),
        ("\n" + SMALL.replace("#...#", "#..#"), "line 5, column 5: this row has 4 cells"),
        (SMALL.replace("#...#", "#...."), "line 4, column 5: the border is open"),
        (SMALL.replace("#...#", "#.x.#"), "line 4, column 3: unknown character 'x'"),
        (SMALL.replace("#...#", "#11.#"), "line 4, column 2: door 1 has a second lane"),
        (SMALL.replace("111", "#1#"), "line 3, column 3: door 1 needs a lane of 2"),
        (SMALL.replace("111", "###"), "line 4, column 2: this cell cannot be reached"),
        ("#" * 129, "The limit is 128"),
        ("#" * 10**6, "over the limit"),
        ("\n", "is empty"),
    ],
    ids=range(11),
)
def test_a_bad_layout_says_where(text, message, tmp_path):
    (tmp_path / "maze.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        layout.read(str(tmp_path / "maze.txt"))
