def n(class_type, **inputs):
    """A node. An input written as ("3", 1) or "@3" is a link."""

    def wire(value):
        if isinstance(value, str) and value.startswith("@"):
            return [value[1:], 0]
        return list(value) if isinstance(value, tuple) else value

    return {"class_type": class_type, "inputs": {name: wire(value) for name, value in inputs.items()}}


def shown(node):
    """A prompt that shows one node's value."""
    return {"1": node, "out": n("PreviewAny", source="@1")}


def text(value="hello"):
    return shown(n("PrimitiveString", value=value))


def picture(prefix="test", **size):
    size = {"width": 16, "height": 8, "batch_size": 1, "color": 255, **size}
    return {
        "1": n("EmptyImage", **size),
        "2": n("ImageInvert", image="@1"),
        "3": n("SaveImage", images="@2", filename_prefix=prefix),
    }


def chain(length):
    trims = {str(index): n("StringTrim", string=f"@{index - 1}", mode="Both") for index in range(1, length)}
    return {"0": n("PrimitiveString", value=" x "), **trims, "out": n("PreviewAny", source=f"@{length - 1}")}


def text_to_image(checkpoint="sd15_small.safetensors", **sampling):
    sampling = {
        "seed": 1,
        "steps": 2,
        "cfg": 7,
        "sampler_name": "euler",
        "scheduler": "normal",
        "denoise": 1,
        **sampling,
    }
    return {
        "1": n("CheckpointLoaderSimple", ckpt_name=checkpoint),
        "2": n("CLIPTextEncode", text="a fox", clip=("1", 1)),
        "3": n("CLIPTextEncode", text="", clip=("1", 1)),
        "4": n("EmptyLatentImage", width=64, height=64, batch_size=1),
        "5": n("KSampler", model="@1", positive="@2", negative="@3", latent_image="@4", **sampling),
        "6": n("VAEDecode", samples="@5", vae=("1", 2)),
        "7": n("SaveImage", images="@6", filename_prefix="fox"),
    }
