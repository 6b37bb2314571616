# python examples/mnist/prepare_data.py && fastgpu run examples/mnist/job.yaml
name: mnist
cluster: {cloud: local, nodes: 2}  # On ECS: {gpus: "A10:1", nodes: 2}, with an oss:// output.
job:
  code: ./src
  setup: command -v torchrun || pip install torch==2.13.0 tensorboard
  launcher: torchrun
  command: train.py --epochs 5
inputs: {mnist: ./data}
output: ./out/job
