from metbench.methods.panels import group_by_known_samples


def test_group_by_known_samples_groups_equal_missingness(three_cohorts):
    levels = three_cohorts.metabolites
    panels = list(group_by_known_samples(levels))
    assert [(len(s), len(m)) for s, m in panels] == [(45, 4), (25, 1), (3, 1), (0, 1)]
    for samples, metabolites in panels:
        assert all(levels[m].dropna().index.equals(samples) for m in metabolites)
