import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from nas_attn.tasks.classification.task import mixup, score, shift_and_flip, zoom


def generator():
    return torch.Generator().manual_seed(0)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 2), st.booleans(), st.integers(3, 6), st.integers(3, 6), st.integers(1, 3))
def test_each_image_becomes_a_crop_of_itself_and_every_crop_occurs(shift, flip, height, width, channels):
    image = torch.arange(1, height * width * channels + 1, dtype=torch.uint8).view(1, height, width, channels)
    padded = F.pad(image[0], (0, 0, shift, shift, shift, shift))
    offsets = range(2 * shift + 1)
    crops = [padded[top : top + height, left : left + width] for top in offsets for left in offsets]
    crops += [crop.flip(1) for crop in crops] * flip
    augmented = shift_and_flip(image.repeat(800, 1, 1, 1), shift, flip, generator())
    assert {each.numpy().tobytes() for each in augmented} == {crop.numpy().tobytes() for crop in crops}


def test_zoom_enlarges_a_window_inside_the_image():
    ramp = torch.arange(20.0).expand(50, 1, 20, 20)
    spans = zoom(ramp, 0.5, generator())[:, 0, 0].diff().sum(1)
    assert 9.4 < spans.min() < 11 < 18 < spans.max() <= 19


def test_mixup_blends_images_and_labels_alike():
    labels = torch.arange(6)
    inputs, targets = mixup(labels.float().view(6, 1, 1, 1), labels, 6, 0.4, generator())
    torch.testing.assert_close(targets @ labels.float(), inputs.flatten())
    assert targets.max(1).values.min() < 1


@pytest.mark.filterwarnings("ignore:y_pred contains")
def test_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth, guesses = rng.choice(4, 60, p=[0.7, 0.2, 0.1, 0]), rng.integers(4, size=60)
    assert score("accuracy", guesses, truth, 5) == pytest.approx(100 * metrics.accuracy_score(truth, guesses))
    assert score("balanced_accuracy", guesses, truth, 5) == pytest.approx(
        100 * metrics.balanced_accuracy_score(truth, guesses)
    )
    assert score("macro_f1", guesses, truth, 5) == pytest.approx(
        100 * metrics.f1_score(truth, guesses, average="macro")
    )
