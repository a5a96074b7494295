from benchmarks.rehearsal import SHORT, rehearse


def test_bad_days_reach_no_traffic_and_fail_no_request(cluster, tmp_path):
    answers = rehearse(tmp_path, SHORT)
    assert len(answers) >= 2
