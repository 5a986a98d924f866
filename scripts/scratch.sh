# For the checks of installing. Moves into a temporary folder that holds the committed tree of
# $repository as `checkout`, and that is removed at the end.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git -c advice.detachedHead=false clone --quiet "$repository" checkout
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1
unset PYTHONPATH COVER_FAST_BACKEND

quietly() { "$@" >log 2>&1 || { cat log; return 1; }; }
says() { grep -Eq "$1" "$2" || { cat "$2"; echo "expected: $1"; return 1; }; }
