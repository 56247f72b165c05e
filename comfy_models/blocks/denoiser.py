"""What sampling asks of a family's network."""

from torch import Tensor, nn

from comfy_models.replay import Replay

# Launching matters less in larger batches, and a graph would keep all their activations allocated.
MAX_REPLAYED_CELLS = 3 * 128 * 128


class Denoiser(nn.Module):
    """`forward` takes latents, a timestep for each, and the tensors that `prepare` made of the conditions."""

    def __init__(self) -> None:
        super().__init__()
        self._replay = Replay()

    def prepare(self, text: Tensor, *conditions: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def predict(self, x: Tensor, timesteps: Tensor, *prepared: Tensor) -> Tensor:
        """`forward`, by the fastest means that the device has."""
        if x.is_cuda and x[:, 0].numel() <= MAX_REPLAYED_CELLS:
            return self._replay(self, x, timesteps, *prepared)
        return self(x, timesteps, *prepared)
