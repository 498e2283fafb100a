"""Dtype policies. Whatever Keras computes in 16-bit floats is computed in float32."""

from typing import Any

from midlevel_tosa.errors import Refusal

HALVES = ("float16", "bfloat16", "mixed_float16", "mixed_bfloat16")


def policy_name(setting: Any) -> str:
    """The name of the policy or the type that a `dtype` setting holds."""
    if not isinstance(setting, dict):
        return str(setting or "float32")
    config = setting["config"]
    if "policy_map" in config:  # a policy for each layer, by its path
        others = {policy_name(policy) for policy in config["policy_map"].values()} - {"float32", *HALVES}
        return min(others, default=policy_name(config.get("default_policy")))
    if config.get("mode"):
        return f"{config['mode']}_from_{config.get('source_name') or 'float32'}"
    return str(config.get("name") or ("float32" if "name" in config else setting["class_name"]))


def check_policy(policy: str, has_weights: bool) -> None:
    """Computing in float32 would not give what a quantized or a float64 layer gives."""
    if "_from_" in policy:
        remedy = "Save the model as it was before `quantize`, or export a quantized one as .tflite."
        raise Refusal(f"the quantized dtype policy {policy!r} is not supported", remedy)
    exact = policy.startswith(("int", "uint", "bool")) and not has_weights
    if policy not in ("float32", "_infer", *HALVES) and not exact:
        raise Refusal(f"the dtype policy {policy!r} is not supported", "Save the model with the float32 policy.")


def notes(policies: set[str]) -> list[str]:
    if not (used := sorted(policies.intersection(HALVES))):
        return []
    return [
        f"The model uses {' and '.join(used)}. The code computes it in float32, with float32 weights and ports, "
        "so it lacks the rounding to 16 bits that Keras does between layers."
    ]
