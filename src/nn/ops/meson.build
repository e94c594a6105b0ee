# The ops, a file each.
may_include += {'src/nn/ops': [
  'include/roundel/train', 'src/base', 'src/nn/backend', 'src/nn/graph', 'src/nn/maths',
  'src/nn/maths/activations',
]}

# NAME.cpp defines register_NAME().
op_files = ['activation', 'add_concat', 'attention', 'batch_norm', 'class_token', 'conv2d', 'custom',
            'dropout', 'embedding', 'layer_norm', 'linear', 'lm_head', 'lstm', 'padding',
            'patch_embedding', 'pooling', 'projection', 'reshape', 'rotary', 'scale_channels',
            'swiglu']

sources = ['registry.cpp']
calls = []
foreach name : op_files
  sources += name + '.cpp'
  calls += 'EACH(@0@)'.format(name)
endforeach
configure_file(output: 'op_list.hpp', configuration: {'ROUNDEL_OP_FILES(EACH)': ' '.join(calls)})
nn_parts += static_library('roundel-nn-ops', sources, kwargs: nn_planning_part)
