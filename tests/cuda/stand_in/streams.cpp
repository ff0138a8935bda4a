// Streams, events and graphs. Queued work runs only when something waits for it, so a missing wait gives wrong numbers.
#include "machine.h"

struct CUevent_st {
    CUcontext context;
    CUstream stream = nullptr;
    uint64_t position = 0;
};

struct CUgraphExec_st {
    CUcontext context;
    std::shared_ptr<const std::vector<Work>> nodes;
};

static std::set<CUstream> streams;
static CUstream default_streams[MOST_DEVICES];
static std::set<const void*> events, graphs, executables;
static thread_local char this_thread;

#define KNOWN(handle, handles) \
    if (!handles.count(handle)) return complain(CUDA_ERROR_INVALID_HANDLE, "%s got a bad %s", __func__, #handle)

static bool is_default(CUstream stream) { return stream == default_streams[stream->context->device]; }

static CUresult spoil(CUgraph capture, CUresult code, const char* call) {
    capture->spoilt = true;
    return complain(code, "%s is not allowed during a capture", call);
}

CUresult find_stream(CUstream* found) {
    if (*found == nullptr || *found == CU_STREAM_LEGACY) {
        CUstream& kept = default_streams[current_context()->device];
        if (!kept) streams.insert(kept = new CUstream_st{current_context(), true});
        *found = kept;
    }
    CUstream stream = *found;
    KNOWN(stream, streams);
    if (stream->context != current_context())
        return complain(CUDA_ERROR_INVALID_HANDLE, "the stream belongs to another context than the current one");
    return CUDA_SUCCESS;
}

static CUresult run_until(CUstream stream, uint64_t position) {
    if (stream->done < position) {
        expose_memory(true);
        while (stream->done < position) {
            Work work = std::move(stream->queue.front());
            stream->queue.pop_front();
            stream->done++;
            if (!stream->context->fault) work();
        }
        expose_memory(false);
    }
    return stream->context->fault;
}

static void push(CUstream stream, Work work) {
    stream->queue.push_back(std::move(work));
    stream->queued++;
}

CUresult enqueue(CUstream stream, const char* kind, Work work) {
    if (CUgraph capture = stream->capture) {
        if (capture->spoilt) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
        capture->nodes.push_back(work);
        return CUDA_SUCCESS;
    }
    for (CUstream other : streams) {
        if (other == stream || other->context != stream->context || !other->blocking || !stream->blocking) continue;
        if (!is_default(stream) && !is_default(other)) continue;
        if (other->capture) return spoil(other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the default stream");
        push(stream, [other, position = other->queued] { run_until(other, position); });
    }
    tally(kind);
    push(stream, work);
    return CUDA_SUCCESS;
}

CUresult wait_for(CUstream stream) {
    if (stream->capture) return spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "waiting");
    CHECK(enqueue(stream, "waits", [] {}));
    return run_until(stream, stream->queued);
}

CUresult wait_for_device() {
    for (CUstream stream : streams)
        if (stream->context == current_context()) run_until(stream, stream->queued);
    return current_context()->fault;
}

CUresult refuse_during_capture(const char* call) {
    for (CUstream stream : streams) {
        CUgraph capture = stream->capture;
        if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
        if (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL || capture->thread == &this_thread)
            return spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call);
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    ENTER;
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING);
    streams.insert(*stream = new CUstream_st{current_context(), flags == CU_STREAM_DEFAULT});
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER;
    CHECK(find_stream(&stream));
    return wait_for(stream);
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
    ENTER;
    REQUIRE(flags < 4);
    events.insert(*event = new CUevent_st{current_context()});
    return CUDA_SUCCESS;
}

// Events may join streams in a capture, but that is not imitated.
CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER;
    CHECK(find_stream(&stream));
    KNOWN(event, events);
    REQUIRE(event->context == stream->context && !stream->capture);
    CHECK(enqueue(stream, "events", [] {}));
    event->stream = stream, event->position = stream->queued;
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ENTER;
    CHECK(find_stream(&stream));
    KNOWN(event, events);
    REQUIRE(flags == 0 && !stream->capture);
    if (!event->stream) return CUDA_SUCCESS;
    return enqueue(stream, "events", [other = event->stream, end = event->position] { run_until(other, end); });
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER;
    KNOWN(event, events);
    CHECK(refuse_during_capture(__func__));
    tally("waits");
    return event->stream ? run_until(event->stream, event->position) : CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ENTER;
    CHECK(find_stream(&stream));
    if (is_default(stream)) return complain(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream was captured");
    if (stream->capture) return complain(CUDA_ERROR_ILLEGAL_STATE, "the stream is already being captured");
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    stream->capture = new CUgraph_st{{}, mode, &this_thread};
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    ENTER;
    CHECK(find_stream(&stream));
    CUgraph capture = stream->capture;
    *graph = nullptr;
    if (!capture) return complain(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != &this_thread)
        return complain(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    stream->capture = nullptr;
    if (capture->spoilt) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    graphs.insert(*graph = capture);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    LOCK;
    KNOWN(graph, graphs);
    graphs.erase(graph);
    delete graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
    ENTER;
    KNOWN(graph, graphs);
    REQUIRE(flags == 0);
    *executable = new CUgraphExec_st{current_context(), std::make_shared<std::vector<Work>>(graph->nodes)};
    executables.insert(*executable);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    LOCK;
    CHECK(called(__func__));
    KNOWN(executable, executables);
    executables.erase(executable);
    delete executable;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    ENTER;
    CHECK(find_stream(&stream));
    KNOWN(executable, executables);
    REQUIRE(executable->context == stream->context);
    if (stream->capture) return spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, __func__);
    return enqueue(stream, "graph launches", [nodes = executable->nodes, context = stream->context] {
        for (auto& node : *nodes)
            if (!context->fault) node();
    });
}
