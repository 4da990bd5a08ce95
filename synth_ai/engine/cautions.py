"""Settings that are valid, but are probably not what was meant."""

import difflib
import logging

from synth_ai.engine.setup import Setup
from synth_ai.task._sampling import SAMPLING

log = logging.getLogger(__name__)

_POLICY_KEYS = SAMPLING | {"extra_body", "inference_url", "max_llm_calls", "system_hint"}
# High, since an app may read keys of its own, such as `top_n` or `system_prompt`.
_LEAST_LIKENESS = 0.82


def warn_of_misspelt_keys(setup: Setup) -> None:
    if not setup.catalogs[0].is_decorated:
        return  # Nothing is known of the keys that such an app reads.
    keys = {key for arm in setup.arms for key in arm.policy_config} - _POLICY_KEYS
    for key in sorted(keys):
        for close in difflib.get_close_matches(key, _POLICY_KEYS, 1, _LEAST_LIKENESS):
            log.warning(
                "`policy_config.%s` is not sent to the model. Did you mean `%s`?", key, close
            )
