from concurrent.futures import ThreadPoolExecutor

from tasks.fetch.allowance import ByteBudget, Hold

MB = 10**6


def test_large_bodies_all_finish_and_only_one_goes_past_the_budget():
    budget, peaks = ByteBudget(3 * MB), []

    def read_body(_):
        hold = Hold(budget)
        for _ in range(25):
            hold.take(MB // 5)
            peaks.append(budget.used)
        hold.release()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(read_body, range(200)))
    assert 5 * MB <= max(peaks) <= 8 * MB
    assert budget.used == 0
