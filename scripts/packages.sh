# shellcheck shell=bash
# Installs Python and npm packages for the other scripts, which source this from the top folder.

# Python and npm packages live here, so that the checkout stays clean.
tools="$PWD/target/test-tools"
export PATH="$tools/venv/bin:$PATH"
export PYTHONDONTWRITEBYTECODE=1

# python_packages FILE: installs a requirements file into the venv, unless that was done already.
python_packages() {
    local stamp="$tools/venv/${1//\//_}"
    cmp -s "$1" "$stamp" && return 0
    [[ -x $tools/venv/bin/pip ]] || python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install --quiet --requirement "$1"
    cp "$1" "$stamp"
}

# npm_packages FILE NAME: installs a package.json's dependencies into $tools/NAME/node_modules, likewise.
npm_packages() {
    local folder="$tools/$2"
    cmp -s "$1" "$folder/installed.json" && return 0
    mkdir -p "$folder"
    cp "$1" "$folder/package.json"
    npm install --prefix "$folder" --no-audit --no-fund --ignore-scripts
    cp "$1" "$folder/installed.json"
}

# python_3_13 FILE PACKAGE: installs that Python into $tools/python3.13, with one package of a requirements file.
python_3_13() {
    local folder="$tools/python3.13"
    if [[ -x $folder/bin/python ]]; then
        :
    elif command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$folder" --channel conda-forge python=3.13 pip
    else
        pip install --quiet uv
        uv venv --quiet --seed --python 3.13 "$folder"
    fi
    "$folder/bin/python" -m pip install --quiet --constraint "$1" "$2"
}
