#!/usr/bin/env bash
# Usage: examples/deferred/run.sh NEW_FOLDER     with greenpipe's environment active.
set -euo pipefail
mkdir "${1:?Name a new folder to work in.}"
cp "$(dirname "$0")"/*.{py,json} "$1"
cd "$1"
python3 pictures.py
pachctl() { echo "\$ pachctl $*"; greenpipe data "$@"; }

echo "# Outlines land on edges_dp@dev. The montage reads edges_dp@master, which is still empty."
pachctl create repo images_dp_1
pachctl create repo images_dp_2
pachctl create pipeline -f ./edges_dp.json
pachctl create pipeline -f ./montage_dp.json
pachctl put file images_dp_1@master -i ./images.txt
pachctl put file images_dp_1@master -i ./images2.txt
pachctl put file images_dp_2@master -i ./images3.txt
pachctl list commit edges_dp
pachctl list branch edges_dp

echo "# A new picture is outlined at once, and reaches the montage when it is promoted."
pachctl put file images_dp_1@master:picture06.jpg -f picture06.jpg
pachctl create branch edges_dp@master --head dev
pachctl put file images_dp_1@master:picture07.jpg -f picture07.jpg
pachctl create branch edges_dp@master --head dev
pachctl put file images_dp_2@master:picture08.jpg -f picture08.jpg

promote_with_photo() {
  pachctl start transaction
  pachctl start commit images_dp_2@master
  pachctl create branch edges_dp@master --head dev
  pachctl finish transaction
  pachctl put file "images_dp_2@master:$1" -f "$1"
  pachctl finish commit images_dp_2@master
}

echo "# A transaction opens a commit. The ninth job waits until that is finished."
promote_with_photo picture09.jpg
pachctl list job

echo "# That promotion moved nothing. Now dev is ahead, so there are two changes, and still one montage job."
pachctl put file images_dp_1@master -f picture10.jpg
promote_with_photo picture11.jpg
pachctl list job

echo "# The same two changes without a transaction give two montage jobs."
pachctl put file images_dp_1@master -f picture12.jpg
pachctl create branch edges_dp@master --head dev
pachctl put file images_dp_2@master -f picture13.jpg
pachctl list job
pachctl get file montage_dp@master:montage.png -o montage.png
