# Sourced by the other scripts: makes an environment under build/ and installs fastshard into it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$root"

say() { printf '\n== %s (at %d s)\n' "$*" "$SECONDS"; }

fail() {
  echo "$*" >&2
  exit 1
}

conda_tool() { type -P micromamba || type -P mamba || type -P conda; }

has_cxx20() {
  printf '#include <bit>\nint i = std::bit_cast<int>(1.F);' |
    "${CXX:-c++}" -std=c++20 -fsyntax-only -x c++ - 2>/dev/null
}

# use_environment NAME: make build/envs/NAME from scripts/packages/NAME.{conda,pip}.txt and put it on PATH.
# NAME.extra.txt, if there is one, is then installed with pip.
# It is made again when its list changes, or when an earlier attempt was cut short.
use_environment() {
  local tool kind=pip wanted packages
  tool=$(conda_tool) && kind=conda
  local list=scripts/packages/$1.$kind.txt
  [[ -f $list ]] || fail "The $1 environment needs micromamba, mamba or conda on PATH."
  prefix=$root/build/envs/$1
  local extra=scripts/packages/$1.extra.txt
  wanted=$(echo "$prefix $kind" && cat "$list" && { [[ ! -f $extra ]] || cat "$extra"; })

  if [[ ! -f $prefix/.packages || $(<"$prefix/.packages") != "$wanted" ]]; then
    say "Setting up build/envs/$1 with ${tool:-venv}"
    rm -rf "$prefix" "build/pip-$1"
    if [[ $kind == conda ]]; then
      mapfile -t packages < <(grep -v -e '^#' -e '^$' "$list")
      has_cxx20 || packages+=(cxx-compiler)
      "$tool" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
    else
      has_cxx20 || fail "No C++20 compiler found. Install GCC 11 or later, or name one in CXX."
      python3 -m venv "$prefix"
      "$prefix/bin/python" -m pip install --quiet --upgrade pip
      "$prefix/bin/python" -m pip install --quiet --requirement "$list"
    fi
    [[ ! -f $extra ]] ||
      PYTHONNOUSERSITE=1 "$prefix/bin/python" -m pip install --quiet --root-user-action ignore --requirement "$extra"
    echo "$wanted" >"$prefix/.packages"
  fi
  export PATH=$prefix/bin:$PATH PYTHONNOUSERSITE=1
  unset PYTHONPATH
  has_cxx20 || export CXX=$prefix/bin/c++
}

# Install as a user would, unless the sources are those of the last install.
install_fastshard() {
  local sources
  sources=$(find CMakeLists.txt pyproject.toml cmake cpp python -type f ! -name '*.pyc' ! -name '*.so' -print0 |
    sort -z | xargs -0 cat | sha256sum)
  [[ -f $prefix/.sources && $(<"$prefix/.sources") == "$sources" ]] && return
  say "Building and installing fastshard"
  python -m pip install --quiet --root-user-action ignore --config-settings build-dir="build/pip-${prefix##*/}" .
  echo "$sources" >"$prefix/.sources"
}
