"""The gate in a pod, where an image may have a compiler and no Python, or neither."""

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("image", ["devel", "full"])
def test_a_card_that_takes_no_context_is_found(steps, pods, image):
    pods.add_node().faults = {"context_error": 214}
    result = steps.start(
        pods.entry | {"gpu": "H100:2", "k8s-image": image, "k8s-queue-wait": "10s"}
    )
    assert "CUDA error 214 on GPU 1: uncorrectable ECC error" in result.error
    assert pods.leftovers() == []


@pytest.mark.parametrize(("image", "is_whole"), [("devel", True), ("minimal", False)])
def test_a_check_that_cannot_be_whole_says_so(steps, pods, tmp_path, image, is_whole):
    pods.add_node()
    result = steps.started(
        pods.entry | {"gpu": "H100:2", "k8s-image": image}, evidence_dir=str(tmp_path)
    )
    assert ("so only nvidia-smi checked the GPUs" in result.warnings) != is_whole
    assert '"gpus": "2 x NVIDIA H100 80GB HBM3"' in (tmp_path / "start.json").read_text()


def test_a_pod_that_asks_for_no_gpu_is_shown_none(steps, pods):
    pods.add_node({}, gpus=0)
    steps.started(pods.entry)
    assert pods.running[0].variables["NVIDIA_VISIBLE_DEVICES"] == "void"
