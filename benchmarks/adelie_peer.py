"""Time adelie's cv_grpnet. `lasso_speed.py` runs this with the interpreter that has adelie.

python adelie_peer.py problem.npz result.npz
"""

import sys
import time

import adelie
import numpy as np


def main(problem_file, result_file):
    data = np.load(problem_file)
    x = data["x"]
    # adelie shuffles its folds. Undo that shuffle, so that they are the same as LassoCV's.
    restore = np.argsort(np.random.RandomState(0).choice(len(x), len(x), replace=False))
    x, glm = np.asfortranarray(x[restore]), adelie.glm.gaussian(data["y"][restore])
    start = time.process_time()
    result = adelie.cv.cv_grpnet(x, glm, min_ratio=1e-3, n_folds=5, seed=0, progress_bar=False)
    state = result.fit(x, glm, progress_bar=False)
    seconds = time.process_time() - start
    coef = state.betas[-1].toarray().ravel()
    np.savez(result_file, seconds=seconds, step=result.best_idx, coef=coef)


if __name__ == "__main__":
    main(*sys.argv[1:])
