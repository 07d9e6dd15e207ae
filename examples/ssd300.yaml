# SSD300 with a ResNet-50, from a checkpoint of the PyTorch SSD to fp32, fp16, INT8 and a C library:
#
#     pare run examples/ssd300.yaml --workdir ssd.run --set weights=SSD.pth --set data=coco
#
# Without a checkpoint, `pare train ssd_resnet50 --weights timm/resnet50.a1_in1k` makes a model; give
# that as the export's.
version: 1

parameters:
  weights: SSD.pth
  data: coco

steps:
  pull:
    model: ${weights}
    arch: ssd_resnet50

  fp32:
    command: export
    model: ${pull.output}
  fp16:
    command: export
    model: ${fp32.output}
    precision: fp16
    data: ${data}
    subset: 16
  int8:
    command: quantize
    model: ${fp32.output}
    data: ${data}
    subset: 100

  # For other runtimes, with decoding and NMS in the graph.
  with-nms:
    command: export
    model: ${int8.output}
    postprocess: nms

  library:
    command: compile
    model: ${int8.output}
    emit: library
    name: ssd300
    threads: 1

  evaluate-fp32:
    command: evaluate
    model: ${fp32.output}
    data: ${data}
  bench-fp32:
    command: bench
    model: ${fp32.output}
    threads: 1
  evaluate-fp16:
    command: evaluate
    model: ${fp16.output}
    data: ${data}
  bench-fp16:
    command: bench
    model: ${fp16.output}
    threads: 1
  evaluate-int8:
    command: evaluate
    model: ${int8.output}
    data: ${data}
  bench-int8:
    command: bench
    model: ${int8.output}
    threads: 1
