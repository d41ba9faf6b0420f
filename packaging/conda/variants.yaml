# For other Pythons, list them here or pass --variant python=3.13.
python:
  - "3.12"
c_stdlib:
  - sysroot
c_stdlib_version:
  - "2.17"
