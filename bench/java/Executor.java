import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.TreeMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicIntegerArray;

/**
 * The workloads of headline.go on ScheduledThreadPoolExecutor, after a smaller pass to warm up the compiler.
 * Arguments: workload, size, span in ns, slack, workers. It prints a sample as JSON.
 */
public class Executor {
    static final long MS = 1_000_000, HOUR = 3_600_000 * MS;
    static final int EXIT_OVERRAN = 3, CURVE_POINTS = 200;
    static final TimeUnit NS = TimeUnit.NANOSECONDS;
    static final Runnable NEVER = () -> Runtime.getRuntime().halt(1);
    static final OperatingSystemMXBean OS = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

    final Map<String, Double> figures = new TreeMap<>();
    final List<Double> curve = new ArrayList<>();
    final ScheduledThreadPoolExecutor pool;
    final int size, slack;
    final long span;
    final boolean warmUp;

    Executor(String[] args, boolean warmUp) throws InterruptedException {
        this.warmUp = warmUp;
        size = Math.max(1, Integer.parseInt(args[1]) / (warmUp ? 10 : 1));
        span = Long.parseLong(args[2]) / (warmUp ? 10 : 1);
        slack = Integer.parseInt(args[3]);
        pool = new ScheduledThreadPoolExecutor(Integer.parseInt(args[4]));
        pool.setRemoveOnCancelPolicy(true);
        try {
            switch (args[0]) {
                case "pending": pending(); break;
                case "burst": burst(); break;
                case "periodic": periodic(); break;
                case "idle": idle(); break;
                default: pairs(Integer.parseInt(args[0].substring("pairs-".length())));
            }
        } finally {
            pool.shutdownNow();
        }
    }

    public static void main(String[] args) throws InterruptedException {
        new Executor(args, true);
        System.gc();
        Executor e = new Executor(args, false);
        StringJoiner figures = new StringJoiner(",", "{", "}");
        e.figures.forEach((key, value) -> figures.add("\"" + key + "\":" + value));
        System.out.println("{\"Size\":" + e.size + ",\"Figures\":" + figures + ",\"Curve\":" + e.curve + "}");
    }

    static double random(int i) {
        long z = (i + 1L) * 0x9e3779b97f4a7c15L;
        z = (z ^ z >>> 30) * 0xbf58476d1ce4e5b9L;
        z = (z ^ z >>> 27) * 0x94d049bb133111ebL;
        return ((z ^ z >>> 31) >>> 11) / (double) (1L << 53);
    }

    long[] uniform(long from, long to) {
        long[] delays = new long[size];
        Arrays.setAll(delays, i -> from + (long) (random(i) * (to - from)));
        return delays;
    }

    static long liveBytes() {
        System.gc();
        return Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
    }

    interface Phase {
        void run() throws InterruptedException;
    }

    void cost(String name, double ops, Phase phase) throws InterruptedException {
        long cpu = OS.getProcessCpuTime(), start = System.nanoTime();
        phase.run();
        figures.put(name, (System.nanoTime() - start) / ops);
        figures.put(name + ".cpu", (OS.getProcessCpuTime() - cpu) / ops);
    }

    void keepAll(Future<?>[] handles, long[] delays) {
        for (int i = 0; i < delays.length; i++) handles[i] = pool.schedule(NEVER, delays[i], NS);
    }

    long firstDeadline(long each) {
        return System.nanoTime() + slack * (span + size * each);
    }

    void readyBy(long first) {
        if (!warmUp && System.nanoTime() > first - 2 * MS) System.exit(EXIT_OVERRAN);
    }

    void recordLateness(long[] late) {
        figures.put("early", 100.0 * Arrays.stream(late).filter(d -> d < 0).count() / late.length);
        long[] sorted = Arrays.stream(late).map(Math::abs).sorted().toArray();
        for (long i = 0; i < CURVE_POINTS; i++) curve.add(sorted[(int) (i * sorted.length / CURVE_POINTS)] / 1e3);
        figures.put("p50", curve.get(CURVE_POINTS / 2));
        figures.put("p99", curve.get(CURVE_POINTS * 99 / 100));
    }

    void pending() throws InterruptedException {
        long[] delays = uniform(HOUR, 2 * HOUR);
        Future<?>[] handles = new Future<?>[size];
        long empty = liveBytes();
        cost("schedule", size, () -> keepAll(handles, delays));
        figures.put("bytes", (liveBytes() - empty) / (double) size);
        java.lang.ref.Reference.reachabilityFence(delays);
        for (int i = size - 1; i > 0; i--) {
            int k = (int) (random(size + i) * (i + 1));
            Future<?> h = handles[i];
            handles[i] = handles[k];
            handles[k] = h;
        }
        cost("stop", size, () -> {
            for (Future<?> h : handles) h.cancel(false);
        });
    }

    void pairs(int threads) throws InterruptedException {
        final int inFlight = 1024, turns = Math.max(1, 2 * size / inFlight);
        final long timeout = 30_000 * MS;
        keepAll(new Future<?>[size], uniform(HOUR, 2 * HOUR));
        List<Thread> callers = new ArrayList<>();
        for (int t = 0; t < threads; t++) {
            Future<?>[] ring = new Future<?>[inFlight / threads];
            Arrays.setAll(ring, i -> pool.schedule(NEVER, timeout, NS));
            callers.add(new Thread(() -> {
                for (int turn = 0; turn < turns; turn++) {
                    for (int i = 0; i < ring.length; i++) {
                        ring[i].cancel(false);
                        ring[i] = pool.schedule(NEVER, timeout, NS);
                    }
                }
            }));
        }
        System.gc();
        cost("pair", turns * inFlight, () -> {
            for (Thread t : callers) t.start();
            for (Thread t : callers) t.join();
        });
    }

    void burst() throws InterruptedException {
        long[] offsets = uniform(0, 10L * size);
        CountDownLatch left = new CountDownLatch(size);
        Runnable count = left::countDown;
        cost("life", size, () -> {
            long first = firstDeadline(600);
            for (long offset : offsets) pool.schedule(count, first + offset - System.nanoTime(), NS);
            readyBy(first);
            left.await();
            figures.put("drain", (System.nanoTime() - first) / (double) size);
        });
    }

    void periodic() throws InterruptedException {
        final int runs = 15, stride = 16;
        final int samples = (size + stride - 1) / stride;
        long[] phases = uniform(0, span), late = new long[samples * runs];
        AtomicIntegerArray started = new AtomicIntegerArray(samples);
        CountDownLatch left = new CountDownLatch(samples);
        Runnable empty = () -> {};
        long first = firstDeadline(1200);
        for (int task = 0; task < size; task++) {
            final int sample = task / stride;
            final long due = first + phases[task];
            pool.scheduleAtFixedRate(task % stride != 0 ? empty : () -> {
                int k = started.getAndIncrement(sample);
                if (k < runs) late[sample * runs + k] = System.nanoTime() - due - k * span;
                if (k == runs - 1) left.countDown();
            }, due - System.nanoTime(), span, NS);
        }
        readyBy(first);
        long cpu = OS.getProcessCpuTime();
        left.await();
        cpu = OS.getProcessCpuTime() - cpu;
        double total = 0;
        for (int i = 0; i < samples; i++) total += started.get(i);
        figures.put("cpu", cpu / total * samples / size);
        recordLateness(late);
    }

    /** Reports no CPU time, which Java counts in steps too coarse for this workload. */
    void idle() throws InterruptedException {
        long[] delays = uniform(MS / 2, 5 * MS / 2), late = new long[size];
        Semaphore ran = new Semaphore(0);
        for (int task = 0; task < size; task++) {
            final int i = task;
            final long due = System.nanoTime() + delays[i];
            pool.schedule(() -> {
                late[i] = System.nanoTime() - due;
                ran.release();
            }, delays[i], NS);
            ran.acquire();
        }
        recordLateness(late);
    }
}
