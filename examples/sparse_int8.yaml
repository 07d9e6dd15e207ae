# Takes a trained ResNet-18 to 90% zeros in blocks of four, and then to INT8:
#
#     pare train dense.onnx --data DIR --recipe examples/sparse_int8.yaml \
#         --optimizer adamw --teacher self --mixup 0.2 -o sparse.onnx
#
# It suits a few thousand images. The rate is for timm's "a1" weights, which are about 0.2 in size;
# scale it with yours, as in --recipe-args peak_lr=0.0005,epochs=30.

epochs: 16
peak_lr: 0.004
quantization_start: eval(epochs - 1)

modifiers:
  - !EpochRangeModifier
    start_epoch: 0
    end_epoch: eval(epochs)

  - !LearningRateFunctionModifier
    start_epoch: 0
    end_epoch: 1
    lr_func: linear
    init_lr: eval(peak_lr / 20)
    final_lr: eval(peak_lr)

  - !LearningRateFunctionModifier
    start_epoch: 1
    end_epoch: eval(epochs)
    lr_func: cosine
    init_lr: eval(peak_lr)
    final_lr: eval(peak_lr / 100)

  # The last stage holds three quarters of the weights, and misses them least. The first layer and
  # the classifier are small and sensitive, so they stay dense.
  - !GMPruningModifier
    params: []
    init_sparsity: 0.2
    final_sparsity:
      0.7: ['re:layer[12].*(conv\d|downsample\.0)\.weight']
      0.82: ['re:layer3.*(conv\d|downsample\.0)\.weight']
      0.94: ['re:layer4.*(conv\d|downsample\.0)\.weight']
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
