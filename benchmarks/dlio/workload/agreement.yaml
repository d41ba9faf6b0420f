# Read by both DLIO and `fastshard bench`: 2 GiB in records of 4 MiB.
model: agreement
framework: pytorch

workflow:
  generate_data: True
  train: True

dataset:
  data_folder: data/agreement
  format: npy
  num_files_train: 512
  num_samples_per_file: 1
  record_length: 4194304

reader:
  data_loader: pytorch
  batch_size: 8
  read_threads: 2
  sample_shuffle: seed

train:
  epochs: 2
  computation_time: 0.02
