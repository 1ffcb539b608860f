#!/bin/sh
# Makes a git repository of the Python package shortuuid (BSD 3-Clause, by Stavros Korokithakis),
# with one commit that breaks its tests.
set -eu

repository=${1:?usage: setup.sh NEW_FOLDER}
mkdir "$repository"
"${PYTHON:-python3}" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
  --only-binary :all: --target "$repository" shortuuid==1.0.13
cd "$repository"
rm -r bin shortuuid-*.dist-info
echo __pycache__/ >.gitignore

commit() {
  git add --all
  git -c user.name=Example -c user.email=example@localhost -c commit.gpgSign=false commit --quiet -m "$1"
}
git init --quiet --initial-branch main
commit "Import shortuuid 1.0.13"

sed 's/padding - len(output)/& - 1/' shortuuid/main.py >broken
mv broken shortuuid/main.py
commit "Break the padding on purpose"
echo "Made $repository, whose tests fail."
