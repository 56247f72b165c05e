"""What sampling asks of a family's network."""

from torch import Tensor, nn

from comfy_models.replay import Replay


class Denoiser(nn.Module):
    """`forward` takes latents, a timestep for each, and the tensors that `prepare` made of the conditions."""

    def __init__(self) -> None:
        super().__init__()
        self._replay = Replay()

    def prepare(self, text: Tensor, *conditions: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def predict(self, x: Tensor, timesteps: Tensor, *prepared: Tensor) -> Tensor:
        """`forward`, by the fastest means that the device has."""
        return self._replay(self, x, timesteps, *prepared) if x.is_cuda else self(x, timesteps, *prepared)
