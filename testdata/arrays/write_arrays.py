"""Writes the array files that the tests read, with NumPy as their author. Run it in this folder."""

import ml_dtypes
import numpy as np

cube = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
np.save("cube.npy", cube)
np.save("cube_fortran.npy", np.asfortranarray(cube))
np.save("cube_big_endian.npy", cube.astype(">f4"))
np.save("complex_big_endian.npy", np.array([1 + 2j], ">c8"))
np.save("strings.npy", np.array(["a"]))
np.savez("twelve.npz", *np.arange(12, dtype=np.int32))
np.savez("gap.npz", arr_0=cube, arr_2=cube)
np.savez("e5m2.npz", np.array([1, -2, 0.5, 1.5], ml_dtypes.float8_e5m2))
# The bits of 1 and -2 in bfloat16.
np.savez_compressed("mixed.npz", cube, weights=np.array([0x3F80, 0xC000], np.uint16).view("V2"))
