"""Requests that cannot fit in memory are refused before any is used."""

import json
import re
from contextlib import nullcontext

import numpy as np
import pytest

from sklearn_losses import LinearLossClassifier, _memory
from tests.setups import run_python

REQUESTS = {
    "LinearLossClassifier().fit(X, ids)": "ID column",
    "LinearLossClassifier(solver='sgd').fit(X, ids.astype(str))": "ID column",
    "MLPLossClassifier().fit(X, ids // 3)": "ID column",
    "LinearLossClassifier().partial_fit(X, ids, classes=ids)": "smaller batches",
    "MLPLossClassifier().partial_fit(X, ids, classes=ids)": "smaller batches",
    "LinearLossClassifier().fit(wide, y[:4])": "fewer features",
    "LinearLossRegressor().partial_fit(wide, y[:4])": "fewer features",
    "MLPLossRegressor().fit(wide, y[:4])": "fewer features",
    "MLPLossClassifier(hidden_layer_sizes=(10**30,)).fit(X, y)": "hidden_layer_sizes",
    "MLPLossClassifier(hidden_layer_sizes=(9000, 9000)).fit(X, y)": "hidden_layer_sizes",
    "MLPLossRegressor(hidden_layer_sizes=(4000, 4000), solver='lbfgs').fit(X, y)": "hidden_layer",
    "MLPLossRegressor(hidden_layer_sizes=(9000,), batch_size=30_000).fit(X, y)": "batch_size",
    "MetricEmbedder(batch_size=30_000).fit(X, y)": "batch_size",
    "MetricEmbedder(n_components=10**8).fit(X, y)": "network of sizes",
    "mine_triplets(X[:2000], y[:2000], 'all', max_triplets=10**9)": "max_triplets",
}
CAPPED = """
import json, resource, sys
import numpy as np, scipy.sparse as sp
from sklearn_losses import *

X, ids = np.random.default_rng(0).normal(size=(30_000, 3)), np.arange(30_000)
y, wide = ids % 2, sp.eye_array(4, 2**28, format="csr")
messages = {}
for limit in resource.RLIMIT_DATA, resource.RLIMIT_AS:
    before = resource.getrlimit(limit)
    resource.setrlimit(limit, (2 * 2**30, before[1]))
    for request in sys.argv[1:]:
        try:
            eval(request)
        except MemoryError as error:
            messages.setdefault(request, []).append(str(error))
    assert LinearLossClassifier().fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.99
    resource.setrlimit(limit, before)
print(json.dumps(messages))
"""


@pytest.fixture(scope="module")
def messages():
    """The error of each request, under a cap of 2 GiB on data and then on address space."""
    threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}  # each reserves memory
    return json.loads(run_python("-c", CAPPED, *REQUESTS, **threads))


@pytest.mark.parametrize("call", REQUESTS)
def test_a_vast_request_is_refused_with_its_size_and_a_remedy(messages, call):
    assert len(messages[call]) == 2
    for message in messages[call]:
        assert float(re.search(r"would need ([\d,.]+) GB", message)[1].replace(",", "")) > 2
        assert REQUESTS[call] in message


def test_an_id_column_is_refused_even_where_it_would_fit():
    with pytest.raises(ValueError, match=r"2,500 classes in 2,500 rows.*ID column"):
        LinearLossClassifier().fit(np.zeros((2500, 1)), np.arange(2500))


JOB = "0::/slurm/job/step"


@pytest.mark.parametrize(
    ("groups", "limited", "counts"),
    [
        ("0::/", "memory.max", True),
        (JOB, "slurm/job/step/memory.max", True),
        (JOB, "slurm/memory.max", True),
        (JOB, "slurm/another/memory.max", False),
        ("5:cpu:/\n4:memory:/job:7/step\n0::/", "memory/job:7/memory.limit_in_bytes", True),
        ("4:memory:/docker/on/the/host", "memory/memory.limit_in_bytes", True),
        ("5:cpu:/job\n4:memory:/", "memory/job/memory.limit_in_bytes", False),
        (None, "memory.max", False),
    ],
)
def test_the_limits_of_our_control_groups_count(tmp_path, monkeypatch, groups, limited, counts):
    for name, text in {"slurm/job/memory.max": "max", limited: 200_000_000}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    if groups:
        (tmp_path / "own").write_text(f"{groups}\n")
    monkeypatch.setattr(_memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(_memory, "CGROUP_ROOT", tmp_path)
    _memory.require_memory(150e6, "Less", "")
    with pytest.raises(MemoryError, match=r"would need 0\.3 GB") if counts else nullcontext():
        _memory.require_memory(300e6, "More", "")
