# shellcheck shell=bash
# Installs tools into a cache outside the checkout: $LOGWEIR_TOOLS, if it is set.
# Each install_* function sets $installed to the tool's directory, or fails and
# sets $reason.

if [[ -n ${LOGWEIR_TOOLS:-} ]]; then
  tools=$LOGWEIR_TOOLS
elif is_root; then
  # Root's home is closed to the user that OpenSearch runs as.
  tools=/var/cache/logweir
else
  tools=${XDG_CACHE_HOME:-$HOME/.cache}/logweir
fi
[[ $tools == /* ]] || tools=$PWD/$tools

unavailable() {
  # shellcheck disable=SC2034 # for the caller
  reason=$*
  return 1
}

# is_installed NAME PACKAGE...: the directory's name follows the pins, so that a
# changed pin is a new install.
is_installed() {
  installed=$tools/$1-$(cksum <<<"${*:2}" | cut -d ' ' -f 1)
  [[ -e $installed/.complete ]]
}

# Conda and Python environments cannot be moved into place once they are whole,
# so a marker, written last, tells a whole install from an interrupted one.
fill_directory() {
  umask 022
  mkdir -p "$tools" || return
  if have flock; then
    exec 9>"$installed.lock" && flock 9 || return
  fi
  [[ ! -e $installed/.complete ]] || return 0
  rm -rf "$installed" && "$@" && touch "$installed/.complete"
}

install_with() {
  local name=$1
  shift
  quietly "Installing $name in $tools" fill_directory "$@" ||
    unavailable "the installation of $name failed, as shown above"
}

# install_conda NAME PACKAGE...
install_conda() {
  is_installed "$@" && return
  local conda
  for conda in micromamba mamba conda; do
    have "$conda" || continue
    install_with "$1" "$conda" create --yes --quiet --prefix "$installed" \
      --override-channels --channel conda-forge "${@:2}"
    return
  done
  unavailable "none of micromamba, mamba and conda is on PATH"
}

create_venv() {
  python3 -m venv "$installed" &&
    "$installed/bin/python" -m pip install --disable-pip-version-check "$@"
}

# install_python NAME PACKAGE...
install_python() {
  is_installed "$@" && return
  have python3 || unavailable "python3 is not on PATH" || return
  install_with "$1" create_venv "${@:2}"
}

# install_node NAME PACKAGE...
install_node() {
  have node || unavailable "node is not on PATH" || return
  is_installed "$@" && return
  have npm || unavailable "npm is not on PATH" || return
  install_with "$1" npm install --prefix "$installed" --no-package-lock \
    --ignore-scripts --no-audit --no-fund "${@:2}"
}

unpack_debian() {
  mkdir "$installed" && cd "$installed" && apt-get download "$1" &&
    dpkg-deb --extract ./*.deb . && rm ./*.deb
}

# install_debian NAME PACKAGE: only unpacks it, which needs no root and starts no service.
install_debian() {
  is_installed "$@" && return
  have apt-get || unavailable "apt-get is not on PATH" || return
  install_with "$1" unpack_debian "$2"
}
