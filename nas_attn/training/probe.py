"""Starting a new classifier where it already fits the pretrained features.

A random classifier sends large, meaningless gradients through the backbone, and short runs never recover.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.models.trace import evaluating
from nas_attn.training.feed import Data

MOST_IMAGES = 2048
_PENALTY = 0.01


def fit_classifier(model: nn.Module, path: str, data: Data, batch_size: int) -> dict[str, Tensor] | None:
    """A `state_dict` for the layer at `path`, by logistic regression on its inputs for some training images."""
    head = model.get_submodule(path)
    feed, classes = data["train"], len(data.dataset.classes)
    order = torch.arange(min(len(feed), MOST_IMAGES))
    seen: list[Tensor] = []
    with evaluating(model), head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].flatten(1))):
        for images, _ in feed.batches(order, batch_size):
            model(data.normalise(images))
    features, labels, state = torch.cat(seen), feed.labels[: len(order)], head.state_dict()
    if "bias" not in state or features.shape != (len(order), state["weight"][0].numel()):
        return None
    # A feature that hardly varies in these images must not get a huge weight.
    centre, scale = features.mean(0), features.std(0) + 0.1 * features.std(0).mean() + 1e-6
    features = (features - centre) / scale
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=50, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(F.linear(features, weight, bias), labels, label_smoothing=0.1)
        loss = loss + _PENALTY * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(objective)
    unscaled = weight.detach() / scale
    return {"weight": unscaled.view(state["weight"].shape), "bias": bias.detach() - unscaled @ centre}
