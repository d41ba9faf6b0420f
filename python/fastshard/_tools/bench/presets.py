"""Built-in workloads.

The MLPerf Storage ones take their sizes and step times from DLIO 2.0.0's configs/workload. They are
stored as .npy, with every record at the mean size.
"""

from __future__ import annotations

from dataclasses import replace

from .workload import Workload

# 524 GB of radar patches in 2 GiB files. The step time is assumed, not measured on a GPU.
_RADAR = Workload(
    name="radar",
    data_folder="data/radar",
    train_files=244,
    samples_per_file=32768,
    record_dims=(4, 64, 64),
    element_type="float32",
    batch_size=2048,
    read_threads=4,
    sample_shuffle=True,
    epochs=5,
    step_time=0.25,
    outputs=2,
    normalize=True,
    augment="d4",
    block_size=8192,
)
_UNET3D = Workload(
    data_folder="data/unet3d",
    train_files=168,
    record_length=146_600_628,
    batch_size=7,
    read_threads=4,
    sample_shuffle=True,
    epochs=5,
    checkpoint=True,
    checkpoint_folder="checkpoints/unet3d",
    checkpoint_after_epoch=5,
    epochs_between_checkpoints=2,
    model_size=499_153_191,
)
_RESNET50 = Workload(
    data_folder="data/resnet50",
    train_files=1024,
    samples_per_file=1251,
    record_length=114_660,
    batch_size=400,
    read_threads=8,
    epochs=5,
)
_COSMOFLOW = Workload(
    data_folder="data/cosmoflow",
    train_files=524_288,
    record_length=2_828_486,
    read_threads=4,
    sample_shuffle=True,
    epochs=5,
    threshold=0.7,
)

MLPERF_PRESETS = {
    name: replace(workload, name=name, step_time=step_time)
    for name, workload, step_time in (
        ("unet3d_a100", _UNET3D, 0.636),
        ("unet3d_h100", _UNET3D, 0.323),
        ("resnet50_a100", _RESNET50, 0.435),
        ("resnet50_h100", _RESNET50, 0.224),
        ("cosmoflow_a100", _COSMOFLOW, 0.00551),
        ("cosmoflow_h100", _COSMOFLOW, 0.0035),
    )
}
PRESETS = {"radar": _RADAR, **MLPERF_PRESETS}
