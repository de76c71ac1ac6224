"""`--method`: a row of the paper's table, as an overlay on a task's config."""

from espnet_dropdim.config import SHARE, Config, flatten, merge, read_yaml
from espnet_dropdim.errors import UserError, check_names


def apply_method(config: Config, method: str, task: str) -> Config:
    """Overlays combine with `+`, unless two of them would set the same thing."""
    methods = read_yaml(SHARE / "conf/methods.yaml")
    names = method.split("+")
    check_names(names, methods, "method")
    overlay: Config = {}
    for name in [part for row in names for part in methods[row].get("combines", [row])]:
        own = merge(methods[name].get("all", {}), methods[name].get(task, {}))
        noises = own.pop("noise", {})
        for side in ("encoder", "decoder") if noises else ():
            if config.get(side) not in ("transformer", "dropdim_transformer"):
                raise UserError(f"--method {name} needs a Transformer {side}, but the config has {config.get(side)}")
            own |= {side: "dropdim_transformer", f"{side}_conf": noises}
        if clashes := [key for key in flatten(own) if key in flatten(overlay) and key not in ("encoder", "decoder")]:
            raise UserError(f"--method {method}: more than one part sets {clashes[0].removesuffix('.type')}")
        overlay = merge(overlay, own)
    return merge(config, overlay)
