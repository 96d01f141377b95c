project('tagrec', 'c', 'cython', meson_version: '>=1.3', default_options: ['buildtype=release'])

py = import('python').find_installation(pure: false)

# `-Dbuildtype=debug` gives a bounds-checked build.
is_checked = get_option('debug') ? 'True' : 'False'
directives = [
  f'-Xboundscheck=@is_checked@,initializedcheck=@is_checked@,wraparound=False,cdivision=True',
]

# Each kernel is compiled once for each variant; `kernels/__init__.py` selects one at import.
variants = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  variants += {'avx2': ['-mavx2', '-mfma']}
endif

# Setting errno would keep a loop with a square root from being vectorized.
common_flags = ['-ffp-contract=fast', '-fno-math-errno']
# A short loop that crosses a cache line can take a third longer, so loops are aligned.
common_flags += meson.get_compiler('c').get_supported_arguments('-falign-loops=32')

kernels = [
  'adagrad',
  'als',
  'bpr',
  'bpr_fold_in',
  'candidate_lists',
  'context_counts',
  'dense_products',
  'elastic_net',
  'gibbs',
  'history_weights',
  'lrppm',
  'network',
  'propagation',
  'ranks',
  'rating_sgd',
  'recurrent',
  'sampling',
  'softmax',
  'sparse',
  'sparse_products',
  'sparse_regression',
  'top_products',
]

kernel_directory = 'tagrec_cli/kernels'

# Cython's memoryview code would be most of each kernel, so all share one copy of it.
cython = find_program(meson.get_compiler('cython').cmd_array()[0])
shared_source = custom_target(
  output: 'memoryviews.c',
  command: [cython, '--generate-shared=@OUTPUT@'],
)
py.extension_module('memoryviews', shared_source, subdir: kernel_directory, install: true)
directives += ['--shared=tagrec_cli.kernels.memoryviews']

# Cython takes far longer to start than to translate a kernel, so one run translates them all. The
# variants share the generated C files.
sources = [kernel_directory / 'cpu.pyx']
outputs = ['cpu.c']
foreach kernel : kernels
  sources += kernel_directory / f'@kernel@.pyx'
  outputs += f'@kernel@.c'
endforeach
c_sources = custom_target(
  input: sources,
  output: outputs,
  depend_files: [
    kernel_directory / 'csr.pxd',
    kernel_directory / 'selection.pxd',
    kernel_directory / 'simd.pxd',
  ],
  command: [cython, '--fast-fail', '-3', directives, '@INPUT@', '--output-file', '@OUTDIR@'],
)

py.extension_module('cpu', c_sources[0], subdir: kernel_directory, install: true)
foreach index : range(kernels.length())
  kernel = kernels[index]
  foreach variant, flags : variants
    py.extension_module(
      f'@kernel@_@variant@',
      c_sources[index + 1],
      c_args: flags + common_flags + [f'-DPyInit_@kernel@=PyInit_@kernel@_@variant@'],
      include_directories: kernel_directory,
      subdir: kernel_directory,
      install: true,
    )
  endforeach
endforeach

install_subdir('tagrec_cli', install_dir: py.get_install_dir(), install_tag: 'python-runtime')
install_subdir(
  'configs',
  install_dir: py.get_install_dir() / 'tagrec_cli',
  install_tag: 'python-runtime',
)
