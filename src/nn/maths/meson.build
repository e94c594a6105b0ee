# Element-wise formulas. They compile for the host and for GPUs, so both back ends share them.
may_include += {
  'src/nn/maths': ['include/roundel/train', 'src/base', 'src/nn/graph'],
  'src/nn/maths/activations': ['src/nn/maths'],
}

# Each is a struct in activations/, in the file of the same name in lower case.
activations = ['Gelu', 'GeluTanh', 'Relu', 'Sigmoid', 'Silu', 'Tanh']

includes = []
types = []
foreach name : activations
  includes += '#include "nn/maths/activations/@0@.hpp"'.format(name.to_lower())
  types += 'activations::' + name
endforeach
configure_file(input: 'activation_list.hpp.in', output: 'activation_list.hpp',
               configuration: {'INCLUDES': '\n'.join(includes), 'TYPES': ', '.join(types)})
