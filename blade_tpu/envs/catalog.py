"""Finds the environment that a config names. Emulators are imported only when they are used."""

import dataclasses
from collections.abc import Sequence

from blade_tpu.config import GYM_PREFIX, Config
from blade_tpu.envs import layout, maze
from blade_tpu.envs.host import HostEnvs
from blade_tpu.types import EnvSpec


def resolve(config: Config) -> Config:
    """Gives `env` its one spelling, and copies the maze's file into the config."""
    if config.kind == "maze":
        text = config.maze_layout or layout.read(config.maze_file).text
        return dataclasses.replace(config, env="maze", maze_layout=text)
    if config.kind == "gym":
        return dataclasses.replace(config, env=GYM_PREFIX + config.env[len(GYM_PREFIX) :])
    from blade_tpu.envs import atari

    return dataclasses.replace(config, env=atari.game_name(config.env))


def spec(config: Config) -> EnvSpec:
    if config.kind == "maze":
        return maze.Maze(config).spec
    if config.kind == "gym":
        from blade_tpu.envs import gym

        return gym.spec(config)
    from blade_tpu.envs import atari

    return atari.spec(config)


def host_envs(config: Config, seeds: Sequence[int], render: bool = False) -> HostEnvs:
    if config.kind == "gym":
        from blade_tpu.envs import gym

        return gym.Gym(config, seeds, render)
    from blade_tpu.envs import atari

    return atari.Atari(config, seeds, render)
