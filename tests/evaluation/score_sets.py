"""Score files of simulated people."""

import numpy as np

HEADER = "probe_template_id,probe_subject_id,bio_ref_template_id,bio_ref_subject_id,score"


def genuine_pairs(probes=40, references=20, people=None):
    """Probe p is of person p modulo `people`. Those beyond the references are not enrolled."""
    return np.arange(probes)[:, None] % (people or references) == np.arange(references)


def write_matrix(path, scores, group, people=None):
    """The people of one `group` are nobody of another."""
    people = people or scores.shape[1]
    rows = [
        f"{group}p{p},{group}{p % people},{group}r{r},{group}{r},{score}"
        for (p, r), score in np.ndenumerate(scores)
    ]
    path.write_text("\n".join([HEADER, *rows]))
    return path
