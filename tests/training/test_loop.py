from itertools import islice

import pytest
import torch

import nas_attn
from nas_attn.driver.setup import set_up
from nas_attn.runners.interface import Job
from nas_attn.runners.lanes import side_by_side
from nas_attn.runners.measuring import gpu_memory
from nas_attn.space.architecture import Architecture
from nas_attn.study.folder import FolderStore
from nas_attn.study.loading import load_settings
from nas_attn.tasks.classification.task import Classification
from nas_attn.training import checkpoint, loop
from nas_attn.training.optimizer import rate_factor
from nas_attn.training.recipe import Recipe

CBAM = Job(0, Architecture.of({}, {"stage2.block1.pre_add": {"type": "cbam"}}), seed=1)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture
def bench(tiny):
    def make(device="cpu", overrides=None, **training):
        tiny["training"] |= training
        with set_up(load_settings(tiny, overrides), tiny, progress=False) as setup:
            return setup.worker(device)

    return make


def trained(trainer):
    list(trainer.run())
    return trainer.model.state_dict()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "training",
    [
        {},
        {"optimizer": "sgd", "learning_rate": 0.2, "nesterov": True, "schedule": "step", "precision": "float32"},
        {"clip": 1, "mixup": 0.2, "average": 0.9, "label_smoothing": 0.1, "augment": {"zoom": 0.1, "flip": True}},
        {"accumulate": 2, "batch_size": 32, "class_weights": "balanced", "metric": "macro_f1", "schedule": "linear"},
    ],
)
def test_every_recipe_learns_real_images(bench, tmp_path, training, device):
    *_, outcome = bench(device, epochs=10, **training).run(CBAM, FolderStore(tmp_path))
    assert (outcome.status, outcome.test_accuracy, len(outcome.curve)) == ("complete", None, 10)
    assert outcome.accuracy == pytest.approx(outcome.curve[-1][1], abs=1e-3)
    assert outcome.accuracy > 45


def test_a_clipped_step_is_as_long_as_the_limit(bench):
    plain = {"optimizer": "sgd", "learning_rate": 1, "momentum": 0, "weight_decay": 0, "warmup": 0}
    trainer = bench(clip=0.01, **plain).trainer(CBAM)
    before = [each.detach().clone() for each in trainer.model.parameters()]
    next(trainer.run())
    step = torch.cat([(new - old).flatten() for new, old in zip(trainer.model.parameters(), before, strict=True)])
    assert step.norm().item() == pytest.approx(0.01, rel=0.01)


def test_the_test_split_is_not_touched_unless_asked_for(bench, tmp_path):
    worker = bench()
    del worker.data.dataset.splits["test"]
    assert list(worker.run(CBAM, FolderStore(tmp_path)))[-1].status == "complete"


def test_a_seed_fixes_the_batches_whatever_the_placement(bench):
    def first_batches(job):
        trainer, seen = worker.trainer(job), []
        trainer.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        list(islice(trainer.run(), 3))
        return torch.cat(seen)

    worker = bench()
    assert torch.equal(first_batches(CBAM), first_batches(Job(0, CBAM.architecture.plain, seed=1)))
    assert not torch.equal(first_batches(CBAM), first_batches(Job(0, CBAM.architecture, seed=2)))


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("steps", [3, 4])
def test_a_run_resumed_from_a_checkpoint_ends_with_the_same_weights(bench, optimizer, steps):
    worker = bench(optimizer=optimizer, average=0.9, mixup=0.2)
    whole = worker.trainer(CBAM)
    expected = trained(whole)
    interrupted = worker.trainer(CBAM)
    list(islice(interrupted.run(), steps))
    saved, resumed = checkpoint.save(interrupted), worker.trainer(CBAM)
    checkpoint.restore(resumed, saved)
    torch.testing.assert_close(trained(resumed), expected, rtol=0, atol=0)
    assert resumed.curve == whole.curve


def test_one_image_beyond_a_whole_batch_does_not_reach_batch_norm_alone(bench, tmp_path):
    job = Job(0, Architecture.of({}, {"stem": {"type": "bam"}}), seed=0)
    *_, outcome = bench(overrides={"data.max_train": 65}).run(job, FolderStore(tmp_path))
    assert outcome.status == "complete"


def test_a_short_run_ends_with_batch_statistics_of_its_final_weights(bench):
    worker = bench(epochs=1, augment=False, precision="float32")
    trainer = worker.trainer(CBAM)
    state, feed = trained(trainer), worker.data["train"]
    images, _ = next(feed.batches(torch.arange(len(feed)), len(feed)))
    expected = trainer.model.conv1(worker.data.normalise(images)).mean((0, 2, 3))
    torch.testing.assert_close(state["bn1.running_mean"], expected, atol=1e-4, rtol=1e-3)


def test_a_diverged_run_stops_at_once(bench, tmp_path):
    *_, outcome = bench(optimizer="sgd", learning_rate=1e30, epochs=50).run(CBAM, FolderStore(tmp_path))
    assert (outcome.status, outcome.accuracy, outcome.curve) == ("diverged", None, [(None, None)])


@pytest.mark.parametrize("site", ["stem", "stage2.block1.pre_add", "stage2.block1.mid", "stage3.end"])
def test_a_frozen_front_is_computed_once_and_changes_no_result(bench, tmp_path, monkeypatch, site):
    torch.save(nas_attn.models.create("resnet8", channels=1, width=0.5).state_dict(), tmp_path / "w.pt")
    worker = bench(overrides={"model.checkpoint": tmp_path / "w.pt"}, freeze=True, precision="float32")
    job = Job(0, Architecture.of({}, {site: {"type": "ca"}, "stage3.block1.after": {"type": "se"}}), seed=0)
    trainer, calls = worker.trainer(job), []
    trainer.model.conv1.register_forward_hook(lambda *_: calls.append(None))
    list(islice(trainer.run(), 3))
    assert not calls
    cached = trained(worker.trainer(job))
    monkeypatch.setattr("nas_attn.training.frozen.LARGEST_CACHE_BYTES", 0)
    torch.testing.assert_close(trained(worker.trainer(job)), cached, atol=2e-3, rtol=0)
    changed = {key for key, tensor in torch.load(tmp_path / "w.pt").items() if not torch.equal(tensor, cached[key])}
    assert changed == {"fc.weight", "fc.bias"}


def test_defaults_follow_the_model_and_the_data_but_never_override():
    def resolved(recipe, fine_tunes, mirror):
        return recipe.resolved(fine_tunes, Classification.recipe_defaults(fine_tunes, mirror, 32))

    scratch, tuning = (resolved(Recipe(), fine_tunes, False) for fine_tunes in (False, True))
    assert tuning.learning_rate < scratch.learning_rate
    assert (scratch.augment.shift, scratch.augment.flip, resolved(Recipe(), False, True).augment.flip) == (
        4,
        False,
        True,
    )
    given = resolved(Recipe(epochs=20, augment=False), True, True)
    assert (given.epochs, given.augment.is_on) == (20, False)


def test_schedules_warm_up_and_decay():
    rates = [rate_factor(Recipe(), step, 100) for step in range(100)]
    assert rates[:11] == sorted(rates[:11])
    assert (rates[10], rates[55]) == (1, pytest.approx(0.5))
    assert [rate_factor(Recipe(schedule="step"), step, 100) for step in (49, 50, 75)] == pytest.approx([1, 0.1, 0.01])


@pytest.mark.cuda
@pytest.mark.parametrize(
    "training",
    [
        {"optimizer": "sgd", "accumulate": 2, "learning_rate": 0.01},
        {"optimizer": "sgd", "learning_rate": 0.01, "mixup": 0.2, "average": 0.9, "augment": {"zoom": 0.1}},
        {"learning_rate": 0.0002},
    ],
)
def test_a_replayed_graph_trains_as_eager_steps_do(bench, training):
    worker = bench("cuda", precision="float32", batch_size=16, **training)
    graphed = trained(trainer := worker.trainer(CBAM))
    torch.testing.assert_close(graphed, trained(worker.trainer(CBAM, without=["the CUDA graph"])), atol=1e-2, rtol=1e-2)
    assert trainer.graph.is_captured


@pytest.mark.cuda
def test_a_run_resumed_on_a_gpu_ends_with_the_same_weights(bench):
    worker = bench("cuda", precision="float32", batch_size=16, optimizer="sgd", learning_rate=0.01)
    expected = trained(worker.trainer(CBAM))
    list(islice((interrupted := worker.trainer(CBAM)).run(), 7))
    checkpoint.restore(resumed := worker.trainer(CBAM), checkpoint.save(interrupted))
    torch.testing.assert_close(trained(resumed), expected, atol=1e-2, rtol=1e-2)


@pytest.mark.cuda
def test_float16_learns_in_a_graph(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "mixed_precision", lambda device: torch.float16)
    worker = bench("cuda", epochs=10, batch_size=32)
    assert worker.check([CBAM.architecture]).without == {}
    assert list(worker.run(CBAM, FolderStore(tmp_path)))[-1].accuracy > 45


@pytest.mark.cuda
def test_a_step_that_cannot_be_captured_runs_as_it_is(bench):
    worker = bench("cuda", epochs=10, batch_size=32)
    trainer = worker.trainer(CBAM)
    trainer.model.register_forward_hook(
        lambda *_: torch.cuda.synchronize() if torch.cuda.is_current_stream_capturing() else None
    )
    trained(trainer)
    assert trainer.graph.failure and trainer.curve[-1][0] < 0.7 * trainer.curve[0][0]
    trained(following := worker.trainer(CBAM))
    assert following.graph.is_captured


@pytest.mark.cuda
@pytest.mark.parametrize("backend, compiles", [("aot_eager", True), (lambda graph, inputs: 1 / 0, False)])
def test_a_long_run_keeps_its_graph_whether_or_not_it_compiles(bench, monkeypatch, backend, compiles):
    worker = bench("cuda", precision="float32", batch_size=16, optimizer="sgd", learning_rate=0.01, epochs=3)
    expected = trained(worker.trainer(CBAM))
    monkeypatch.setattr(loop, "COMPILE_PAYS_AFTER_SECONDS", 0)
    monkeypatch.setattr(loop, "_compiled", lambda network: torch.compile(network, backend=backend))
    torch.testing.assert_close(trained(trainer := worker.trainer(CBAM)), expected, atol=2e-2, rtol=2e-2)
    assert trainer.graph.is_captured and (trainer._network is not trainer.model) == compiles


@pytest.mark.cuda
def test_runs_side_by_side_end_as_they_do_alone(bench, tmp_path):
    def curves(jobs):
        reports = {
            run: each for turn in side_by_side(worker, jobs, FolderStore(tmp_path)) for run, each in turn.items()
        }
        return [loss for job in jobs for loss, _ in reports[job.run].curve]

    model = {"model": {"name": "torchvision:mobilenet_v2", "width_mult": 0.25}, "space": {"attention": ["none"]}}
    gentle = {"optimizer": "sgd", "learning_rate": 1e-7, "precision": "float32", "batch_size": 32}
    worker = bench("cuda", model | {"data.image_size": 64}, **gentle)
    jobs = [Job(run, CBAM.architecture.plain, seed=run) for run in range(3)]
    assert curves(jobs) == pytest.approx([loss for job in jobs for loss in curves([job])], abs=1e-3)


@pytest.mark.cuda
def test_steps_never_wait_for_the_gpu(bench):
    steps = bench("cuda", batch_size=16).trainer(CBAM).run()
    list(islice(steps, 6))
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert list(islice(steps, 4)) == [False] * 4
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.cuda
def test_gpu_memory_is_measured_and_freed_between_runs(bench, tmp_path):
    worker, held = bench("cuda"), []
    peak, total = gpu_memory(worker, CBAM.architecture)
    assert 0 < peak < total
    for _ in range(3):
        assert list(worker.run(CBAM, FolderStore(tmp_path)))[-1].status == "complete"
        worker.release()
        held.append(torch.cuda.memory_allocated())
    assert held[2] <= held[1]
