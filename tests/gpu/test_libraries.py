"""PyTorch, JAX and CuPy on a real GPU. They bring their own kernels, which the stand-in cannot run."""

import importlib.util

import pytest
from harness import REAL_GPU

pytestmark = pytest.mark.skipif(not REAL_GPU, reason="needs a real GPU")


def torch_trainer(old_torch):
    import numpy as np
    import oracle
    import stepwatch
    import torch
    from device import CONTRACT_DTYPES

    if old_torch:
        del torch.Tensor.__dlpack_c_exchange_api__
    random = np.random.default_rng(0)
    with stepwatch.init(metrics=oracle.METRICS) as run, torch.cuda.stream(torch.cuda.Stream()):
        for dtype in CONTRACT_DTYPES.values():
            logits, target = oracle.tied_scores(random, 300, 50257 if dtype == "float32" else 999, dtype)
            scores = torch.from_numpy(logits.astype("f8")).to("cuda", getattr(torch, dtype))
            labels = torch.from_numpy(target).cuda()
            torch.cuda.set_sync_debug_mode("error")
            torch.cuda._sleep(100_000_000)
            late = scores.clone().requires_grad_(scores.is_floating_point())
            run.train.log(loss=labels.max() * 0 + 2, logits=late, target=labels)
            assert dtype == "float64" or not torch.cuda.current_stream().query(), "log waited for the GPU"
            late.detach().zero_()
            del late
            torch.cuda.set_sync_debug_mode("default")
            values = run.train.end()
            oracle.check(values, logits, target, note=dtype)
            assert values["loss"] == 2

        assert sum(1 for _ in torch.utils.data.DataLoader(range(8), num_workers=2)) == 8


def jax_trainer():
    import jax
    import numpy as np
    import oracle
    import stepwatch
    from device import CONTRACT_DTYPES

    jax.config.update("jax_enable_x64", True)
    wipe = jax.jit(lambda x: x * False, donate_argnums=0)

    @jax.jit
    def slowly(x, work):
        work = jax.lax.fori_loop(0, 20, lambda _, a: a @ a, work, unroll=True)
        return jax.numpy.where(work[0, 0] == 0, x, x * False)

    work = jax.numpy.zeros((8192, 8192), "float32")
    with stepwatch.init(metrics=oracle.METRICS) as run:
        for dtype in CONTRACT_DTYPES.values():
            logits, target = oracle.tied_scores(np.random.default_rng(0), 300, 999, dtype)
            scores = jax.numpy.asarray(logits)
            assert scores.device.platform == "gpu"
            wipe(slowly(scores, work)).block_until_ready()
            late = slowly(scores, work)
            run.train.log(logits=late, target=target)
            assert dtype == "float64" or not late.is_ready(), "log waited for the GPU"
            wipe(late)
            del late
            oracle.check(run.train.end(), logits, target, note=dtype)


def cupy_trainer():
    import cupy
    import numpy as np
    import oracle
    import stepwatch
    from device import CONTRACT_DTYPES

    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() { for (auto t = clock64(); clock64() - t < 1e8;); }', "spin"
    )
    with stepwatch.init(metrics=oracle.METRICS) as run, cupy.cuda.Stream(non_blocking=True) as stream:
        for dtype in (name for name in CONTRACT_DTYPES.values() if name != "bfloat16"):
            logits, target = oracle.tied_scores(np.random.default_rng(0), 300, 999, dtype)
            scores, labels = cupy.asarray(logits), cupy.asarray(target)
            late = cupy.zeros((999, 300), dtype).T
            late[...] = scores
            late.fill(0)
            spin((1,), (1,), ())
            late[...] = scores
            run.train.log(logits=late, target=labels)
            assert dtype == "float64" or not stream.done, "log waited for the GPU"
            late.fill(0)
            oracle.check(run.train.end(), logits, target, note=dtype)


def check(work, library, trainer, *arguments):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    done = work.under_run(trainer, *arguments)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("allocator", ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_torch(work, monkeypatch, allocator):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", allocator)
    check(work, "torch", torch_trainer, False)


def test_torch_without_its_c_interface(work):
    check(work, "torch", torch_trainer, True)


def test_jax(work, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    check(work, "jax_plugins", jax_trainer)


def test_cupy(work):
    check(work, "cupy", cupy_trainer)


def bad_label_trainer():
    import stepwatch
    import torch

    model = torch.nn.Linear(8, 10).cuda()
    x, labels = torch.randn(64, 8).cuda(), torch.zeros(99, 64, dtype=torch.long).cuda()
    labels[5, 17] = 10
    with stepwatch.init(metrics=["accuracy"]) as run:
        torch.cuda.set_sync_debug_mode("error")
        for y in labels:
            logits = model(x)
            loss = torch.nn.functional.cross_entropy(logits, y)
            loss.backward()
            run.train.log(loss=loss, logits=logits, target=y)
        run.train.end()


def test_a_bad_label_in_a_torch_loop(work):
    assert work.under_run(bad_label_trainer).returncode == 80
    (failure,) = work.report()["error"]["failures"]
    assert (failure["cause"]["cuda"], failure["step"], len(work.series("loss"))) == (710, 6, 5)
