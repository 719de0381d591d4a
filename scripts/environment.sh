# Sourced by the other scripts. `prepare [EXTRAS]` makes .venv, and installs into it when setup.cfg has changed.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

prepare() {
  local venv=$root/.venv stamp python
  stamp=$venv/installed-${1:-base}
  if [ ! -x "$venv/bin/python" ]; then
    for python in "${PYTHON:-python3}" python3.13 python3.12 python3.11 ""; do
      [ -n "$python" ] || { echo "greenpipe needs Python 3.11, 3.12 or 3.13. Set PYTHON to one." >&2; exit 1; }
      "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null && break
    done
    "$python" -m venv "$venv" || { rm -rf "$venv"; exit 1; }
  fi
  if ! cmp -s "$root/setup.cfg" "$stamp"; then
    echo "Installing greenpipe into $venv" >&2
    local install=("$venv/bin/python" -m pip install)
    if command -v uv >/dev/null; then install=(uv pip install --compile-bytecode --python "$venv/bin/python"); fi
    "${install[@]}" --quiet --editable "$root${1:+[$1]}"
    cp "$root/setup.cfg" "$stamp"
  fi
  export PATH=$venv/bin:$PATH
}
