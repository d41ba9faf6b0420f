# rattler-build build --recipe packaging/conda --channel conda-forge --output-dir build/conda
context:
  version: "0.3.0"

package:
  name: fastshard
  version: ${{ version }}

source:
  path: ../..

build:
  number: 0
  skip: not linux
  python:
    entry_points:
      - fastshard = fastshard._tools.cli:main
  script: >-
    ${{ PYTHON }} -m pip install . --verbose --no-deps --no-build-isolation
    --config-settings build-dir=build/recipe
    --config-settings cmake.define.FASTSHARD_SYSTEM_LIBRARIES=ON

requirements:
  build:
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake >=3.21
    - ninja
  host:
    - python
    - pip
    - scikit-build-core >=0.11
    - pybind11 >=2.13
    - tbb-devel
    - c-blosc2
    # Only to compile the GPU kernels. conda-forge has no older one, so these need a driver of release 525.
    - cuda-nvrtc 12.0.*
    - libdeflate
    - libjpeg-turbo
    # Not linked. It selects the libdeflate that Pillow and GDAL can be installed with, which may not be the newest.
    - libtiff
    - lz4-c
    - zlib
    - zstd
  ignore_run_exports:
    from_package:
      - cuda-nvrtc
      - libtiff
  run:
    - python
    - numpy >=1.21
    - pytorch >=2.1
    - tqdm >=4.60
    # Loaded at run time, for the rare .npz file that needs them.
    - bzip2
    - liblzma

tests:
  - script:
      - python scripts/check_install.py
    files:
      source:
        - scripts/check_install.py
    requirements:
      run:
        - h5py
        - pillow

about:
  summary: An exact, resumable PyTorch data loader for arrays, pictures, tables and tokens
  license: Apache-2.0
  license_file:
    - LICENSE
    - cmake/runtime-licences.txt
