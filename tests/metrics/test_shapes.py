import numpy as np
from scenarios import SCENARIOS


def test_tensors_of_any_shape_give_a_value_or_a_failure_that_names_one_of_them(sidecar):
    random = np.random.default_rng(0)
    kinds = sorted({spec["kind"] for scenario in SCENARIOS for spec in scenario(random)[0]})
    metrics = [{"kind": kind} for kind in kinds] + [
        {
            "kind": kind,
            "name": f"{kind} {task} {class_dim} {shift}",
            "task": task,
            "class_dim": class_dim,
            "shift": shift,
        }
        for kind in ("auroc", "confusion_matrix", "cross_entropy", "f1")
        for task in (None, "binary", "multiclass", "multilabel")
        for class_dim in (None, 0, -1)
        for shift in (False, True)
    ]

    def tensor(shape):
        data = random.integers(0, 2, int(np.prod(shape))).tolist()
        return {"dtype": random.choice(["f32", "i64", "i64"]), "shape": shape, "data": data}

    client, fed = sidecar.hello(metrics=metrics), set()
    for _ in range(20):
        for _ in range(25):
            shape = random.choice([0, 1, 2, 3], random.integers(1, 5), p=[0.05, 0.25, 0.4, 0.3]).tolist()
            axis = random.integers(len(shape))
            related = [shape, shape, shape[:axis] + shape[axis + 1 :], [*shape[:axis], 1, *shape[axis:]], shape[::-1]]
            scores = {random.choice(["logits", "probs", "pred"]): tensor(shape)}
            client.batch(**scores, target=tensor(related[random.integers(len(related))]))
        ended = client.end_split()
        fed |= {name for name, value in ended["values"].items() if value is not None}
        for failure in ended["error"]["failures"]:
            assert failure["cause"]["tensor"] in ("logits", "probs", "pred", "target"), failure
    assert {spec.get("name", spec["kind"]) for spec in metrics} - fed == {"ssim", "ms_ssim"}  # these need larger images
