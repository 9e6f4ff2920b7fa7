"""BLaDE with episodic damping, and a denoiser that predicts centred latents."""

from typing import ClassVar

from blade_tpu.config.settings import Values
from blade_tpu.explorers.blade import Blade


class BladePlus(Blade):
    preset: ClassVar[Values] = {
        "denoiser_output": "latent",
        "target_latents": "centred",
        "episodic_memory": 256,
        "world_model_weight": 1,
    }
