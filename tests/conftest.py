import os

# Tests run a process on each core, and BLAS threads that wait for each other would then spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
