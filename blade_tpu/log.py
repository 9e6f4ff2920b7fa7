"""Messages for the user. Absl's logger is left to Orbax and RLax, which say far more."""

import logging

log = logging.getLogger("blade_tpu")
