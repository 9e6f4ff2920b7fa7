"""BLaDE: robust exploration via diffusion models."""
