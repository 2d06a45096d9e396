"""The host's cores and caches, on mock systems."""

import pytest

from tlflow.backends import machine, processor
from tlflow.backends.processor import l2_cache_bytes, performance_cores

KB = 1024


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    return folder


def cpu(number, siblings=None, l1=32, l2=1024, l2_cpus=None, capacity=None):
    """The files of one CPU under /sys/devices. Its caches are in kilobytes."""
    siblings = siblings or number
    files = {"topology/thread_siblings_list": siblings}
    if capacity:
        files["cpu_capacity"] = capacity
    caches = [
        (1, "Data", l1, siblings),
        (1, "Instruction", 192, siblings),
        (2, "Unified", l2, l2_cpus or siblings),
        (3, "Unified", 32768, "0-63"),
    ]
    for index, (level, kind, size, sharers) in enumerate(caches):
        facts = {"level": level, "type": kind, "shared_cpu_list": sharers}
        if size:
            facts["size"] = f"{size}K"
        files |= {f"cache/index{index}/{name}": text for name, text in facts.items()}
    return {f"system/cpu/cpu{number}/{name}": text for name, text in files.items()}


def system(*cpus):
    files = {name: text for each in cpus for name, text in each.items()}
    return files | {"system/cpu/online": f"0-{len(cpus) - 1}"}


def of_capacities(*capacities):
    return system(*(cpu(number, capacity=capacity) for number, capacity in enumerate(capacities)))


HYPER_THREADED = system(*(cpu(k, siblings=f"{k % 4},{k % 4 + 4}") for k in range(8)))
HYBRID_INTEL = {"cpu_core/cpus": "0-3", "cpu_atom/cpus": "4-7"} | system(
    *(cpu(k, siblings=siblings, l1=48, l2=1280) for k, siblings in enumerate(["0-1", "0-1", "2-3", "2-3"])),
    *(cpu(k, l2=2048, l2_cpus="4-7") for k in range(4, 8)),
)
ARM_CLUSTERS = system(
    *(cpu(k, l1=64, l2=4096, l2_cpus="0-3", capacity=450) for k in range(4)),
    *(cpu(k, l1=128, l2=12288, l2_cpus="4-7", capacity=1024) for k in range(4, 8)),
)


@pytest.fixture
def on_linux(monkeypatch, tmp_path):
    """Gives the folder of a mock sysfs, to a process with some affinity."""

    def make(files, affinity=range(8)):
        monkeypatch.setattr("sys.platform", "linux")
        monkeypatch.setattr("os.sched_getaffinity", lambda _: set(affinity), raising=False)
        return write_files(tmp_path, files)

    return make


@pytest.mark.parametrize(
    ("files", "affinity", "cores"),
    [
        pytest.param(HYPER_THREADED, range(8), {0, 1, 2, 3}, id="hyper-threads"),
        pytest.param(HYPER_THREADED, [1, 5], {1}, id="both threads of a core"),
        pytest.param(HYPER_THREADED, [4, 5], {0, 1}, id="second threads alone"),
        pytest.param(HYBRID_INTEL, range(8), {0, 2}, id="hybrid Intel"),
        pytest.param(HYBRID_INTEL, [5, 6, 7], {5, 6, 7}, id="Intel's efficiency cores alone"),
        pytest.param(ARM_CLUSTERS, range(8), {4, 5, 6, 7}, id="big and little"),
        pytest.param(ARM_CLUSTERS, [0, 1], {0, 1}, id="little alone"),
        pytest.param(of_capacities(160, 160, 750, 750, 1024), range(5), {2, 3, 4}, id="three kinds"),
        pytest.param(of_capacities(1024, 980, 900), range(3), {0, 1, 2}, id="one kind at several clock rates"),
        pytest.param({}, [2, 3, 6], {2, 3, 6}, id="no sysfs"),
        pytest.param(system(cpu(0, siblings="?"), cpu(1, capacity="?")), [0, 1], {0, 1}, id="malformed"),
    ],
)
def test_only_physical_performance_cores_count(on_linux, files, affinity, cores):
    assert performance_cores(on_linux(files, affinity)) == cores


@pytest.mark.parametrize(
    ("files", "sizes"),
    [
        pytest.param(HYPER_THREADED, 1024 * KB, id="hyper-threads do not divide"),
        pytest.param(HYBRID_INTEL, 1280 * KB, id="hybrid Intel"),
        pytest.param(ARM_CLUSTERS, 3072 * KB, id="a cluster divides"),
        pytest.param(system(cpu(0, l2=None)), None, id="no size"),
        pytest.param(system(cpu(0, l2="0")), None, id="a size of zero"),
        pytest.param({}, None, id="no sysfs"),
    ],
)
def test_caches_are_a_performance_cores_share_whatever_the_affinity(on_linux, files, sizes):
    assert l2_cache_bytes(on_linux(files, affinity=[7])) == sizes
    assert l2_cache_bytes.__wrapped__(on_linux(files, affinity=[0])) == sizes


APPLE_SILICON = {
    "hw.physicalcpu": 10,
    "hw.l1dcachesize": 64 * KB,
    "hw.l2cachesize": 4096 * KB,
    "hw.perflevel0.physicalcpu": 8,
    "hw.perflevel0.logicalcpu": 8,
    "hw.perflevel0.l1dcachesize": 128 * KB,
    "hw.perflevel0.l2cachesize": 12288 * KB,
    "hw.perflevel0.cpusperl2": 4,
}
INTEL_MAC = {"hw.physicalcpu": 4, "hw.logicalcpu": 8, "hw.l1dcachesize": 32 * KB, "hw.l2cachesize": 256 * KB}


@pytest.mark.parametrize(
    ("answers", "cores", "sizes"),
    [
        (APPLE_SILICON, 8, 3072 * KB),
        (INTEL_MAC, 4, 256 * KB),
        (INTEL_MAC | {"hw.perflevel0.cpusperl2": 2}, 4, 256 * KB),
        ({"hw.physicalcpu": 2}, 2, None),
    ],
)
def test_macos_is_asked_for_its_fastest_level(monkeypatch, tmp_path, answers, cores, sizes):
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr(processor, "_sysctl", answers.get)
    assert len(performance_cores()) == cores
    assert l2_cache_bytes(tmp_path) == sizes


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"pod/cpu.max": "200000 100000"}, 2),
        ({"pod/job/cpu.max": "max 100000", "cpu.max": "250000 100000"}, 2.5),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_containers_quota_is_found_in_any_of_its_groups(tmp_path, files, quota):
    write_files(tmp_path, files | {"membership": "0::/pod/job"})
    assert machine.core_quota(tmp_path, tmp_path / "membership") == quota


SLURM = "11:pids:/other\n5:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/\n0::/"
UNLIMITED = 9223372036854771712


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        (SLURM, {"": UNLIMITED, "slurm/job_7": 4000, "slurm/job_7/step_0": UNLIMITED, "other": 9}, 4000),
        (SLURM, {"slurm/job_7": 4000, "slurm/job_7/step_0": 3000}, 3000),
        ("5:memory:/docker/abc", {"": 2000}, 2000),  # a container sees its own group as the root
        ("", {}, None),
    ],
)
def test_a_memory_limit_of_version_1_is_found_at_any_depth(tmp_path, membership, files, quota):
    limits = {f"memory/{group}/memory.limit_in_bytes": limit for group, limit in files.items()}
    write_files(tmp_path, limits | {"membership": membership})
    assert machine.memory_quota(tmp_path, tmp_path / "membership") == quota


def test_a_memory_limit_of_version_2_is_found_at_any_depth(tmp_path):
    write_files(tmp_path, {"pod/memory.max": 5000, "pod/job/memory.max": "max", "membership": "0::/pod/job"})
    assert machine.memory_quota(tmp_path, tmp_path / "membership") == 5000


@pytest.mark.parametrize(
    ("quota", "on_cores", "in_container", "cores"),
    [
        pytest.param(None, 1, 1, 8, id="no quota"),
        pytest.param(20.0, 1, 1, 8, id="an ample quota"),
        pytest.param(2.9, 1, 1, 2, id="a quota rounds down"),
        pytest.param(0.5, 1, 1, 1, id="but not to nothing"),
        pytest.param(None, 3, 3, 2, id="ranks on the same cores"),
        pytest.param(None, 9, 9, 1, id="more ranks than cores"),
        pytest.param(None, 1, 2, 8, id="ranks on cores of their own"),
        pytest.param(6.0, 1, 2, 3, id="which still share a quota"),
    ],
)
def test_processes_divide_the_cores_and_the_quota(monkeypatch, quota, on_cores, in_container, cores):
    monkeypatch.setattr(machine, "performance_cores", lambda: set(range(8)))
    monkeypatch.setattr(machine, "core_quota", lambda: quota)
    assert machine.usable_cores(on_cores, in_container) == cores
