#!/usr/bin/env bash
# Puts our layers into Flair, Stanza and Resemblyzer, in an environment of its own. It trains, saves
# and loads their models, and then times them frozen. It needs Debian's pocketsphinx-testdata.
#
# Usage: scripts/check_frameworks.sh [A FILE OF AT LEAST 32 ENGLISH SENTENCES, ONE A LINE]
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
text=${1:+$(realpath "$1")}
source "$repository/scripts/scratch.sh"

"${PYTHON:-python3}" -m venv env
source env/bin/activate
quietly pip install -c checkout/constraints.txt torch numpy ninja pybind11 "setuptools>=77"
quietly pip install flair==0.15.1 stanza==1.15.1 librosa==0.11.0
quietly pip install --no-deps resemblyzer==0.1.4  # for its weights alone
quietly env COVER_FAST_BUILD_CUDA=0 pip install --no-build-isolation ./checkout

export COVER_FAST_BACKEND=fused FLAIR_CACHE_ROOT=$work/flair
python checkout/scripts/frameworks/in_flair.py ${text:+"$text"}
python checkout/scripts/frameworks/in_stanza.py ${text:+"$text"}
python checkout/scripts/frameworks/in_resemblyzer.py
