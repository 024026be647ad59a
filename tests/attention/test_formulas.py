"""Types and forms that have no reference output, against their formulas written out directly."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close


@pytest.fixture
def x():
    return torch.randn(2, 32, 6, 8)


def shuffled(x, groups):
    width = x.shape[1] // groups
    return x[:, [a * width + j for j in range(width) for a in range(groups)]]


def plane_mask(layer, x):
    planes = torch.stack([x.amax(1), x.mean(1)], 1)
    return layer.bn(F.conv2d(planes, layer.conv.weight, padding=3)).sigmoid()


def on_pixels(layer, x):
    return layer(x.movedim(1, 3)).movedim(3, 1)


@pytest.mark.parametrize("skip", ["add", "mul", "none"])
def test_m3att(skip, x, lively):
    module = lively("m3att", 32, groups=[1, 4, 2, 32], skip=skip).eval()
    features, scores = [], []
    for branch, part, groups in zip(module.branches, x.chunk(4, 1), [1, 4, 2, 8], strict=True):
        f = shuffled(F.conv2d(part, branch[0].weight, padding="same", groups=groups), groups)
        by_height = plane_mask(module.channel[0], f.transpose(1, 2)).transpose(1, 2)
        by_width = plane_mask(module.channel[1], f.transpose(1, 3)).transpose(1, 3)
        features.append(f)
        scores.append(f * (by_height + by_width) / 2 * plane_mask(module.spatial, f))
    y = torch.cat([share * f for share, f in zip(torch.stack(scores).softmax(0), features, strict=True)], 1)
    assert_close(module(x), {"add": y + x, "mul": y * x, "none": y}[skip])


def test_gcsa(x, lively):
    module = lively("gcsa", 32).eval()
    first, first_bn, _, second, second_bn = module.spatial
    v = shuffled(x * on_pixels(module.mlp, x).sigmoid(), 4)
    assert_close(module(x), v * second_bn(second(first_bn(first(v)).relu())).sigmoid())


def test_ham(x, lively):
    module = lively("ham", 32).eval()
    z = (0.5 + module.alpha) * x.mean((2, 3)) + (0.5 + module.beta) * x.amax((2, 3))
    a = F.conv1d(z[:, None], module.taps.weight, module.taps.bias, padding=1)[:, 0].sigmoid()
    u = x * a[:, :, None, None]
    strong = (a >= a.sort(descending=True).values[:, 19:20])[:, :, None, None]
    conv, bn, *_ = module.spatial
    y = 0
    for part, members in ((u * strong, 20), (u * ~strong, 12)):
        planes = torch.stack([part.sum(1) / members, part.amax(1)], 1)
        y = y + part * bn(F.conv2d(planes, conv.weight, padding=3)).relu().sigmoid()
    assert_close(module(x), y)


def test_gather_excite(x, lively):
    assert_close(lively("ge", 32)(x), x * x.mean((2, 3), keepdim=True).sigmoid())
    local = lively("ge", 32, extent=2)(x)
    assert_close(local[:, :, 3, 5], x[:, :, 3, 5] * x[:, :, 1:4, 3:6].mean((2, 3)).sigmoid())
    for variant in ("theta", "theta-plus"):
        module = lively("ge", 32, (6, 8), variant=variant).eval()
        z = module.bn((x * module.conv.weight[:, 0]).sum((2, 3)))
        z = z if variant == "theta" else module.mlp[1](z.relu())
        assert_close(module(x), x * z.sigmoid()[:, :, None, None])


@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_non_local(dtype, tolerance, lively):
    # Large enough for the batch to be cut into pieces.
    module, x = lively("nonlocal", 8).eval(), torch.randn(10, 8, 32, 32)
    query = on_pixels(module.query, x).flatten(2)
    key, value = (on_pixels(layer, F.max_pool2d(x, 2)).flatten(2) for layer in (module.key, module.value))
    context = (value @ (query.mT @ key / 4**0.5).softmax(2).mT).unflatten(2, (32, 32))
    expected = x + on_pixels(module.out, context)
    assert_close(module.to(dtype)(x.to(dtype)).float(), expected, atol=tolerance, rtol=tolerance)


def test_danet_position_on_a_large_map(lively):
    module, x = lively("danet", 16, channel=False), torch.randn(2, 16, 16, 17)
    part = module.position
    query, key, value = (on_pixels(layer, x).flatten(2) for layer in (part.query, part.key, part.value))
    assert_close(module(x), x + part.gamma * (value @ (query.mT @ key).softmax(2).mT).view_as(x))


def test_residual_attention(x, lively):
    def up(t, like):
        return F.interpolate(t, like.shape[2:], mode="bilinear", align_corners=True)

    module = lively("residual_attention", 32, depth=2).eval()
    outer, head = module.mask[0], module.mask[1:]
    inner, skip = outer.inner
    s = outer.first(F.max_pool2d(x, 3, 2, 1))
    deep = up(inner.last(inner.first(F.max_pool2d(s, 3, 2, 1))), s)
    assert_close(module(x), x * (1 + head(up(outer.last(deep + skip(s)), x))))


def test_spcii_with_the_mean_alone_is_coordinate_attention(x, lively):
    ca, spcii = lively("ca", 32), lively("spcii", 32, max=False, mixer="none")
    spcii.load_state_dict(ca.state_dict())
    assert_close(spcii(x), ca(x))


def test_spcii_band_mixes_neighbouring_channels(x, lively):
    module = lively("spcii", 32).eval()
    expand, taps = module.expand_h
    band = sum(torch.diag(tap.expand(32 - abs(k - 1)), k - 1) for k, tap in enumerate(taps.weight.flatten()))
    rows = module.encode(x)[:, :6]
    assert_close(module.expand_h(rows), expand(rows) @ band.T)


def test_scse_sum(x, lively):
    module = lively("scse", 32, combine="add")
    channel = module.mlp(x.mean((2, 3))).sigmoid()[:, :, None, None]
    assert_close(module(x), x * (channel + on_pixels(module.score, x).sigmoid()))


def test_gct_l1(x, lively):
    module = lively("gct", 32, norm="l1")
    s = module.alpha * x.abs().sum((2, 3))
    gate = 1 + (module.gamma * s / (s.abs().mean(1, keepdim=True) + 1e-5) + module.beta).tanh()
    assert_close(module(x), x * gate[:, :, None, None])


def test_criss_cross_repeats_with_the_same_weights(x, lively):
    once, twice = lively("crisscross", 32, passes=1), lively("crisscross", 32)
    twice.load_state_dict(once.state_dict())
    assert_close(twice(x), once(once(x)))
