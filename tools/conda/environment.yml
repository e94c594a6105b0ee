# Everything that builds and tests Roundel, for machines without root. See docs/install.md.
name: roundel
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cxx-compiler
  - meson
  - ninja
  - pkg-config
  - openmpi=5
  - onednn=3.*=omp*  # The other builds bring a second pool of threads.
  - fmt
  - spdlog>=1.12  # Older ones hold a copy of fmt.
  - cli11
  - nlohmann_json
  - tomlplusplus
  - zlib
  - libjpeg-turbo
  - libpng
  - libwebp-base
  - libtiff
  - giflib
  - libexif
  - libutf8proc
  - pcre2
  - libarchive
  - gtest
  - rapidcheck
  - libboost-devel
  - python
