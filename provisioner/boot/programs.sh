#!/bin/bash
# Downloads a program that programs.py pins. This is a part of vm.sh and of cache.sh.

# Usage: fetch_program PINS PATH. Every cloud image has Python, and few have bzip2.
fetch_program() {
  local url sum
  read -r _ url sum < <(grep "^$(uname -m) " <<<"$1") &&
    curl -fsSL --retry 2 -m 20 -o "$2.packed" --url "$url" &&
    [[ $(sha256sum <"$2.packed") == "$sum "* ]] || return
  case $url in
    *.bz2) python3 -Ic 'import bz2, sys; sys.stdout.buffer.write(bz2.open(sys.stdin.buffer).read())' ;;
    *.tar.gz) tar -xzO "${2##*/}" ;;
    *) cat ;;
  esac <"$2.packed" >"$2" && chmod 755 "$2"
}
