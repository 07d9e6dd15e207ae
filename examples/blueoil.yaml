# A low-bit classifier in Blueoil's short form:
#     pare experiment train -c examples/blueoil.yaml -e flowers --data-dir .
task_type: classification
network_name: LmnetV1Quantize

dataset:
  format: Caltech101
  train_path: flowers/train
  test_path: flowers/val

trainer:
  batch_size: 32
  epochs: 100
  optimizer: Adam
  initial_learning_rate: 0.003
  learning_rate_schedule: cosine

network:
  quantize_first_convolution: no

common:
  image_size: [64, 64]
  data_augmentation:
    - Brightness:
      - value: (0.75, 1.25)
    - FlipLeftRight:
      - probability: 0.5
