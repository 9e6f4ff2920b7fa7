"""A torso, in Haiku.

blade train --plugin=examples/deep_mlp.py --torso=deep_mlp --layers=64,64,64 --workdir=runs/deep
"""

import dataclasses

import haiku as hk

import blade_tpu


class DeepMlp(blade_tpu.Torso):
    @dataclasses.dataclass
    class Settings:
        layers: tuple[int, ...] = dataclasses.field(
            default=(128, 128), metadata={"help": "Size of each hidden layer."}
        )

    def __call__(self, x):
        return hk.nets.MLP(self.config.layers, activate_final=True)(hk.Flatten()(x))


blade_tpu.register_torso("deep_mlp", DeepMlp)
