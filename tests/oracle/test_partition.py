"""fedavg.partition, against the engine's own partitions."""

import fedavg
import numpy
import pytest
import torch

BACKENDS = ["torch", "engine"]


@pytest.mark.parametrize(
    "kind, options",
    [
        ("iid", {}),
        ("dirichlet", {"alpha": 0.3}),
        ("dirichlet_mix", {"alpha": 0.1}),
        ("shards", {"classes": 2}),
        ("classes", {"classes": 3}),
    ],
)
def test_partition_is_the_engines(kind, options):
    labels = numpy.arange(600) % 6
    numpy.savez("set.npz", x_train=numpy.arange(600.0)[:, None], y_train=labels)
    parts = fedavg.partition(torch.tensor(labels), kind, clients=5, seed=3, **options)
    assert sorted(sum(parts, [])) == list(range(600))
    keys = {
        "data_path": "set.npz",
        "partition": kind,
        "num_partitions": 5,
        "seed": 3,
        "validation_fraction": 0,
    }
    keys |= {
        "partition_alpha" if name == "alpha" else "classes_per_partition": v
        for name, v in options.items()
    }
    with pytest.warns(UserWarning, match="no test"):
        assert sorted(int(x) for x, _ in fedavg.Dataset(None, 2, settings=keys)) == sorted(parts[2])


def test_partition_by_group_and_its_refusals():
    assert [sorted(part) for part in fedavg.partition(list("bacab"), "group")] == [
        [0, 4],
        [1, 3],
        [2],
    ]
    assert list(map(len, fedavg.partition(range(8), "sizes", sizes=[1, 3]))) == [2, 6]
    for arguments, options, message in [
        (([0, 1], "dirichlet"), {"clients": 2, "alpha": 0}, "^alpha"),
        (([0, 1], "iid"), {"clients": 3}, "lower clients"),
        (([0, 1], "iid"), {"clients": 2, "alpha": 1}, "alpha has no effect"),
        (([0.5, 1], "shards"), {"clients": 2}, "one class or id"),
        (([0, 1], "dirichlet"), {}, "give clients="),
    ]:
        with pytest.raises(fedavg.Error, match=message):
            fedavg.partition(*arguments, **options)
