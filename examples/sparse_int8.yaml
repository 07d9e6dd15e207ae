# Takes a trained ResNet to 90% zeros in blocks of four, and then to INT8:
#
#     pare train dense.onnx --data DIR --recipe examples/sparse_int8.yaml \
#         --optimizer adamw --teacher self --mixup 0.2 -o sparse.onnx
#
# It suits a few thousand images. Change a variable with, say, --recipe-args sparsity=0.8,epochs=20.

epochs: 14
sparsity: 0.9
peak_lr: 0.001
quantization_start: eval(epochs - 1)

modifiers:
  - !EpochRangeModifier
    start_epoch: 0
    end_epoch: eval(epochs)

  - !LearningRateFunctionModifier
    start_epoch: 0
    end_epoch: 0.5
    lr_func: linear
    init_lr: eval(peak_lr / 20)
    final_lr: eval(peak_lr)

  - !LearningRateFunctionModifier
    start_epoch: 0.5
    end_epoch: eval(epochs)
    lr_func: cosine
    init_lr: eval(peak_lr)
    final_lr: eval(peak_lr / 100)

  # The first layer and the classifier are small and sensitive, so they stay dense.
  - !GlobalMagnitudePruningModifier
    params: ['re:layer.*\.(conv\d|downsample\.0)\.weight']
    init_sparsity: eval(sparsity / 3)
    final_sparsity: eval(sparsity)
    start_epoch: 0
    end_epoch: eval(epochs / 2)
    update_frequency: 0.2
    mask_type: block4

  - !DistillationModifier
    hardness: 0.9
    temperature: 2

  - !QuantizationModifier
    start_epoch: eval(quantization_start)
    freeze_bn_stats_epoch: eval(quantization_start + 0.5)
    disable_quantization_observer_epoch: eval(quantization_start + 0.5)
