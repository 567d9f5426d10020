"""Writes an HDF5 file and reads it back."""

import tempfile

import h5py

with tempfile.TemporaryDirectory() as folder:
    with h5py.File(f"{folder}/data.h5", "w") as file:
        file["squares"] = [1, 4, 9]
    with h5py.File(f"{folder}/data.h5") as file:
        print("HDF5", h5py.version.hdf5_version, file["squares"][:])
