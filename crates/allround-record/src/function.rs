//! The functions that a recording can name.

use allround_plan::Collective;

/// The interface that a file records. Each has its own library, and its own file in each process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Api {
    #[default]
    Mpi,
    Ucx,
    Nccl,
    /// The process groups of `torch.distributed` that Gloo would serve.
    Torch,
}

impl Api {
    /// In the order of their codes.
    pub const ALL: [Self; 4] = [Self::Mpi, Self::Ucx, Self::Nccl, Self::Torch];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Mpi => "mpi",
            Self::Ucx => "ucx",
            Self::Nccl => "nccl",
            Self::Torch => "torch",
        }
    }

    /// The name in a sentence.
    pub const fn title(self) -> &'static str {
        match self {
            Self::Mpi => "MPI",
            Self::Ucx => "UCX",
            Self::Nccl => "NCCL",
            Self::Torch => "torch.distributed",
        }
    }

    /// Whether every call is timed on the thread that makes it, and every message can be paired with its receive.
    pub const fn has_journal(self) -> bool {
        matches!(self, Self::Mpi | Self::Torch)
    }

    /// The call with which a journal begins.
    pub const fn greeting(self) -> &'static str {
        if matches!(self, Self::Torch) { "init_process_group" } else { "MPI_Init" }
    }

    /// What a rank does to end in good order.
    pub const fn farewell(self) -> &'static str {
        match self {
            Self::Mpi => "MPI_Finalize",
            Self::Ucx => "ucp_worker_destroy or exit",
            Self::Nccl => "ncclCommDestroy or exit",
            Self::Torch => "destroy_process_group or exit",
        }
    }
}

/// How a collective is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

/// What a function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Collective(Collective, Form),
    Send,
    Receive,
    /// Sends and receives in one call.
    Exchange,
    /// Blocks until a message can be received.
    Probe,
    /// Blocks until requests complete.
    Wait,
    /// Looks for a completion or a message without blocking. Its calls are exact, but its time is an estimate.
    Poll,
    /// Starts, cancels or frees requests.
    Request,
    /// Reads or writes another rank's window.
    OneSided,
    /// Opens, closes or flushes an epoch on a window.
    Epoch,
    /// Made by all members of a communicator in the same order as its collectives, to manage it or a window.
    Management,
    /// MPI-IO that a rank does by itself.
    Io,
    /// MPI-IO that all ranks of a file do in the same order. Opening is in the order of the communicator.
    CollectiveIo,
    /// Any other call that can block.
    Other,
}

macro_rules! functions {
    (collectives { $($blocking:ident $nonblocking:ident $persistent:ident $lower:literal $upper:literal,)* }
     $($kind:ident $(($($detail:expr),*))? { $($variant:ident $name:literal,)* })*) => {
        /// A recorded function. A large-count (`_c`) form counts under its plain name.
        ///
        /// Files hold the discriminant, so new functions go at the end.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(u16)]
        pub enum Function { $($blocking, $nonblocking, $persistent,)* $($($variant,)*)* }

        impl Function {
            /// In the order of their codes.
            pub const ALL: &[Self] =
                &[$(Self::$blocking, Self::$nonblocking, Self::$persistent,)* $($(Self::$variant,)*)*];

            /// The name in the C binding.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$blocking => concat!("MPI_", $upper),
                      Self::$nonblocking => concat!("MPI_I", $lower),
                      Self::$persistent => concat!("MPI_", $upper, "_init"),)*
                    $($(Self::$variant => $name,)*)*
                }
            }

            #[inline]
            pub const fn kind(self) -> Kind {
                match self {
                    $(Self::$blocking => Kind::Collective(Collective::$blocking, Form::Blocking),
                      Self::$nonblocking => Kind::Collective(Collective::$blocking, Form::Nonblocking),
                      Self::$persistent => Kind::Collective(Collective::$blocking, Form::Persistent),)*
                    $($(Self::$variant)|* => Kind::$kind $(($($detail),*))?,)*
                }
            }

            #[inline]
            pub const fn collective(collective: Collective, form: Form) -> Self {
                match (collective, form) {
                    $((Collective::$blocking, Form::Blocking) => Self::$blocking,
                      (Collective::$blocking, Form::Nonblocking) => Self::$nonblocking,
                      (Collective::$blocking, Form::Persistent) => Self::$persistent,)*
                }
            }
        }
    };
}

functions! {
    collectives {
        Allgather Iallgather AllgatherInit "allgather" "Allgather",
        Allgatherv Iallgatherv AllgathervInit "allgatherv" "Allgatherv",
        Allreduce Iallreduce AllreduceInit "allreduce" "Allreduce",
        Alltoall Ialltoall AlltoallInit "alltoall" "Alltoall",
        Alltoallv Ialltoallv AlltoallvInit "alltoallv" "Alltoallv",
        Alltoallw Ialltoallw AlltoallwInit "alltoallw" "Alltoallw",
        Barrier Ibarrier BarrierInit "barrier" "Barrier",
        Bcast Ibcast BcastInit "bcast" "Bcast",
        Exscan Iexscan ExscanInit "exscan" "Exscan",
        Gather Igather GatherInit "gather" "Gather",
        Gatherv Igatherv GathervInit "gatherv" "Gatherv",
        Reduce Ireduce ReduceInit "reduce" "Reduce",
        ReduceScatter IreduceScatter ReduceScatterInit "reduce_scatter" "Reduce_scatter",
        ReduceScatterBlock IreduceScatterBlock ReduceScatterBlockInit "reduce_scatter_block" "Reduce_scatter_block",
        Scan Iscan ScanInit "scan" "Scan",
        Scatter Iscatter ScatterInit "scatter" "Scatter",
        Scatterv Iscatterv ScattervInit "scatterv" "Scatterv",
        NeighborAllgather IneighborAllgather NeighborAllgatherInit "neighbor_allgather" "Neighbor_allgather",
        NeighborAllgatherv IneighborAllgatherv NeighborAllgathervInit "neighbor_allgatherv" "Neighbor_allgatherv",
        NeighborAlltoall IneighborAlltoall NeighborAlltoallInit "neighbor_alltoall" "Neighbor_alltoall",
        NeighborAlltoallv IneighborAlltoallv NeighborAlltoallvInit "neighbor_alltoallv" "Neighbor_alltoallv",
        NeighborAlltoallw IneighborAlltoallw NeighborAlltoallwInit "neighbor_alltoallw" "Neighbor_alltoallw",
    }
    Send {
        Send "MPI_Send", Bsend "MPI_Bsend", Ssend "MPI_Ssend", Rsend "MPI_Rsend",
        Isend "MPI_Isend", Ibsend "MPI_Ibsend", Issend "MPI_Issend", Irsend "MPI_Irsend",
        SendInit "MPI_Send_init", BsendInit "MPI_Bsend_init", SsendInit "MPI_Ssend_init", RsendInit "MPI_Rsend_init",
    }
    Receive {
        Recv "MPI_Recv", Irecv "MPI_Irecv", RecvInit "MPI_Recv_init", Mrecv "MPI_Mrecv", Imrecv "MPI_Imrecv",
    }
    Exchange {
        Sendrecv "MPI_Sendrecv", SendrecvReplace "MPI_Sendrecv_replace",
        Isendrecv "MPI_Isendrecv", IsendrecvReplace "MPI_Isendrecv_replace",
    }
    Probe { Probe "MPI_Probe", Mprobe "MPI_Mprobe", }
    Wait { Wait "MPI_Wait", Waitall "MPI_Waitall", Waitany "MPI_Waitany", Waitsome "MPI_Waitsome", }
    Poll {
        Test "MPI_Test", Testall "MPI_Testall", Testany "MPI_Testany", Testsome "MPI_Testsome",
        Iprobe "MPI_Iprobe", Improbe "MPI_Improbe", RequestGetStatus "MPI_Request_get_status", WinTest "MPI_Win_test",
    }
    Request { Start "MPI_Start", Startall "MPI_Startall", Cancel "MPI_Cancel", RequestFree "MPI_Request_free", }
    OneSided {
        Put "MPI_Put", Get "MPI_Get", Accumulate "MPI_Accumulate", GetAccumulate "MPI_Get_accumulate",
        Rput "MPI_Rput", Rget "MPI_Rget", Raccumulate "MPI_Raccumulate", RgetAccumulate "MPI_Rget_accumulate",
        FetchAndOp "MPI_Fetch_and_op", CompareAndSwap "MPI_Compare_and_swap",
    }
    Epoch {
        WinPost "MPI_Win_post", WinStart "MPI_Win_start", WinComplete "MPI_Win_complete", WinWait "MPI_Win_wait",
        WinLock "MPI_Win_lock", WinUnlock "MPI_Win_unlock",
        WinLockAll "MPI_Win_lock_all", WinUnlockAll "MPI_Win_unlock_all",
        WinFlush "MPI_Win_flush", WinFlushAll "MPI_Win_flush_all",
        WinFlushLocal "MPI_Win_flush_local", WinFlushLocalAll "MPI_Win_flush_local_all", WinSync "MPI_Win_sync",
    }
    Management {
        CommDup "MPI_Comm_dup", CommDupWithInfo "MPI_Comm_dup_with_info",
        CommIdup "MPI_Comm_idup", CommIdupWithInfo "MPI_Comm_idup_with_info",
        CommCreate "MPI_Comm_create", CommSplit "MPI_Comm_split", CommSplitType "MPI_Comm_split_type",
        CartCreate "MPI_Cart_create", CartSub "MPI_Cart_sub", GraphCreate "MPI_Graph_create",
        DistGraphCreate "MPI_Dist_graph_create", DistGraphCreateAdjacent "MPI_Dist_graph_create_adjacent",
        IntercommCreate "MPI_Intercomm_create", IntercommMerge "MPI_Intercomm_merge",
        WinCreate "MPI_Win_create", WinAllocate "MPI_Win_allocate", WinAllocateShared "MPI_Win_allocate_shared",
        WinCreateDynamic "MPI_Win_create_dynamic", WinFence "MPI_Win_fence", WinFree "MPI_Win_free",
        Finalize "MPI_Finalize",
    }
    Other {
        CommCreateGroup "MPI_Comm_create_group", CommCreateFromGroup "MPI_Comm_create_from_group",
        CommFree "MPI_Comm_free", CommDisconnect "MPI_Comm_disconnect", BufferDetach "MPI_Buffer_detach",
    }
    Send {
        UcpTagSendNbx "ucp_tag_send_nbx", UcpTagSendNb "ucp_tag_send_nb", UcpTagSendNbr "ucp_tag_send_nbr",
        UcpTagSendSyncNbx "ucp_tag_send_sync_nbx", UcpTagSendSyncNb "ucp_tag_send_sync_nb",
        UcpAmSendNbx "ucp_am_send_nbx", UcpAmSendNb "ucp_am_send_nb",
        UcpStreamSendNbx "ucp_stream_send_nbx", UcpStreamSendNb "ucp_stream_send_nb",
    }
    Receive {
        UcpTagRecvNbx "ucp_tag_recv_nbx", UcpTagRecvNb "ucp_tag_recv_nb", UcpTagRecvNbr "ucp_tag_recv_nbr",
        UcpTagMsgRecvNbx "ucp_tag_msg_recv_nbx", UcpTagMsgRecvNb "ucp_tag_msg_recv_nb",
        UcpAmRecvCallback "ucp_am_recv_callback", UcpAmCallback "ucp_am_callback",
        UcpAmRecvDataNbx "ucp_am_recv_data_nbx",
        UcpStreamRecvNbx "ucp_stream_recv_nbx", UcpStreamRecvNb "ucp_stream_recv_nb",
        UcpStreamRecvDataNb "ucp_stream_recv_data_nb",
    }
    Probe { UcpTagProbeNb "ucp_tag_probe_nb", }
    OneSided {
        UcpPutNbx "ucp_put_nbx", UcpPutNb "ucp_put_nb", UcpPutNbi "ucp_put_nbi", UcpPut "ucp_put",
        UcpGetNbx "ucp_get_nbx", UcpGetNb "ucp_get_nb", UcpGetNbi "ucp_get_nbi", UcpGet "ucp_get",
        UcpAtomicOpNbx "ucp_atomic_op_nbx", UcpAtomicFetchNb "ucp_atomic_fetch_nb", UcpAtomicPost "ucp_atomic_post",
        UcpAtomicAdd32 "ucp_atomic_add32", UcpAtomicAdd64 "ucp_atomic_add64",
        UcpAtomicFadd32 "ucp_atomic_fadd32", UcpAtomicFadd64 "ucp_atomic_fadd64",
        UcpAtomicSwap32 "ucp_atomic_swap32", UcpAtomicSwap64 "ucp_atomic_swap64",
        UcpAtomicCswap32 "ucp_atomic_cswap32", UcpAtomicCswap64 "ucp_atomic_cswap64",
    }
    Other {
        UcpEpFlushNbx "ucp_ep_flush_nbx", UcpEpFlushNb "ucp_ep_flush_nb", UcpEpFlush "ucp_ep_flush",
        UcpWorkerFlushNbx "ucp_worker_flush_nbx", UcpWorkerFlushNb "ucp_worker_flush_nb",
        UcpWorkerFlush "ucp_worker_flush",
    }
    Poll { UcpWorkerProgress "ucp_worker_progress", }
    Wait { UcpWorkerWait "ucp_worker_wait", UcpWorkerArm "ucp_worker_arm", }
    // An operation of NCCL is timed as it runs on the GPU, where it waits for its peers like a blocking call.
    Collective(Collective::Allreduce, Form::Blocking) { NcclAllReduce "ncclAllReduce", }
    Collective(Collective::Allgather, Form::Blocking) { NcclAllGather "ncclAllGather", }
    Collective(Collective::ReduceScatterBlock, Form::Blocking) { NcclReduceScatter "ncclReduceScatter", }
    Collective(Collective::Bcast, Form::Blocking) { NcclBroadcast "ncclBroadcast", }
    Collective(Collective::Reduce, Form::Blocking) { NcclReduce "ncclReduce", }
    Collective(Collective::Alltoall, Form::Blocking) { NcclAlltoAll "ncclAlltoAll", }
    Collective(Collective::Gather, Form::Blocking) { NcclGather "ncclGather", }
    Collective(Collective::Scatter, Form::Blocking) { NcclScatter "ncclScatter", }
    Send { NcclSend "ncclSend", }
    Receive { NcclRecv "ncclRecv", }
    Other { NcclOther "ncclOther", }
    Io {
        FileRead "MPI_File_read", FileReadAt "MPI_File_read_at", FileReadShared "MPI_File_read_shared",
        FileIread "MPI_File_iread", FileIreadAt "MPI_File_iread_at", FileIreadShared "MPI_File_iread_shared",
        FileWrite "MPI_File_write", FileWriteAt "MPI_File_write_at", FileWriteShared "MPI_File_write_shared",
        FileIwrite "MPI_File_iwrite", FileIwriteAt "MPI_File_iwrite_at", FileIwriteShared "MPI_File_iwrite_shared",
        FileSeek "MPI_File_seek", FileGetSize "MPI_File_get_size", FileGetPositionShared "MPI_File_get_position_shared",
        FileDelete "MPI_File_delete",
    }
    CollectiveIo {
        FileOpen "MPI_File_open", FileClose "MPI_File_close", FileSync "MPI_File_sync", FileSetView "MPI_File_set_view",
        FileSetSize "MPI_File_set_size", FilePreallocate "MPI_File_preallocate", FileSetInfo "MPI_File_set_info",
        FileSetAtomicity "MPI_File_set_atomicity", FileSeekShared "MPI_File_seek_shared",
        FileReadAll "MPI_File_read_all", FileReadAtAll "MPI_File_read_at_all", FileReadOrdered "MPI_File_read_ordered",
        FileIreadAll "MPI_File_iread_all", FileIreadAtAll "MPI_File_iread_at_all",
        FileReadAllBegin "MPI_File_read_all_begin", FileReadAllEnd "MPI_File_read_all_end",
        FileReadAtAllBegin "MPI_File_read_at_all_begin", FileReadAtAllEnd "MPI_File_read_at_all_end",
        FileReadOrderedBegin "MPI_File_read_ordered_begin", FileReadOrderedEnd "MPI_File_read_ordered_end",
        FileWriteAll "MPI_File_write_all", FileWriteAtAll "MPI_File_write_at_all",
        FileWriteOrdered "MPI_File_write_ordered", FileIwriteAll "MPI_File_iwrite_all",
        FileIwriteAtAll "MPI_File_iwrite_at_all", FileWriteAllBegin "MPI_File_write_all_begin",
        FileWriteAllEnd "MPI_File_write_all_end", FileWriteAtAllBegin "MPI_File_write_at_all_begin",
        FileWriteAtAllEnd "MPI_File_write_at_all_end", FileWriteOrderedBegin "MPI_File_write_ordered_begin",
        FileWriteOrderedEnd "MPI_File_write_ordered_end",
    }
    Other { Init "MPI_Init", }
    Collective(Collective::Allreduce, Form::Blocking) { TorchAllReduce "dist.all_reduce", }
    Collective(Collective::Allreduce, Form::Nonblocking) { TorchAsyncAllReduce "dist.all_reduce(async_op)", }
    Collective(Collective::Allgather, Form::Blocking) { TorchAllGather "dist.all_gather", }
    Collective(Collective::Allgather, Form::Nonblocking) { TorchAsyncAllGather "dist.all_gather(async_op)", }
    Collective(Collective::Alltoallv, Form::Blocking) { TorchAllToAll "dist.all_to_all", }
    Collective(Collective::Alltoallv, Form::Nonblocking) { TorchAsyncAllToAll "dist.all_to_all(async_op)", }
    Collective(Collective::Barrier, Form::Blocking) { TorchBarrier "dist.barrier", }
    Collective(Collective::Barrier, Form::Nonblocking) { TorchAsyncBarrier "dist.barrier(async_op)", }
    Collective(Collective::Bcast, Form::Blocking) { TorchBroadcast "dist.broadcast", }
    Collective(Collective::Bcast, Form::Nonblocking) { TorchAsyncBroadcast "dist.broadcast(async_op)", }
    Collective(Collective::Gather, Form::Blocking) { TorchGather "dist.gather", }
    Collective(Collective::Gather, Form::Nonblocking) { TorchAsyncGather "dist.gather(async_op)", }
    Collective(Collective::Reduce, Form::Blocking) { TorchReduce "dist.reduce", }
    Collective(Collective::Reduce, Form::Nonblocking) { TorchAsyncReduce "dist.reduce(async_op)", }
    Collective(Collective::ReduceScatter, Form::Blocking) { TorchReduceScatter "dist.reduce_scatter", }
    Collective(Collective::ReduceScatter, Form::Nonblocking) { TorchAsyncReduceScatter "dist.reduce_scatter(async_op)", }
    Collective(Collective::Scatter, Form::Blocking) { TorchScatter "dist.scatter", }
    Collective(Collective::Scatter, Form::Nonblocking) { TorchAsyncScatter "dist.scatter(async_op)", }
    Collective(Collective::Barrier, Form::Blocking) { TorchMonitoredBarrier "dist.monitored_barrier", }
    Send { TorchIsend "dist.isend", }
    Receive { TorchIrecv "dist.irecv", }
    Wait { TorchWait "Work.wait", }
    Poll { TorchIsCompleted "Work.is_completed", }
}

impl Function {
    /// Whether each member of the communicator makes this call in the same order, so that it has a sequence number.
    #[inline]
    pub const fn is_ordered(self) -> bool {
        matches!(self.kind(), Kind::Collective(..) | Kind::Management | Kind::CollectiveIo)
    }

    /// Whether it is one of `torch.distributed`.
    #[inline]
    pub const fn is_torch(self) -> bool {
        Self::TorchAllReduce as u16 <= self as u16 && self as u16 <= Self::TorchIsCompleted as u16
    }

    /// PyTorch's function for a collective, if it has one.
    pub fn of_torch(collective: Collective, form: Form) -> Option<Self> {
        let mut all = Self::ALL[Self::TorchAllReduce as usize..].iter().copied();
        all.find(|function| function.kind() == Kind::Collective(collective, form))
    }

    /// What another rank's call must share with this one. Under PyTorch, ranks may differ in `async_op`.
    pub fn counterpart(self) -> Self {
        match self.kind() {
            Kind::Collective(collective, Form::Nonblocking) if self.is_torch() => {
                Self::of_torch(collective, Form::Blocking).unwrap_or(self)
            }
            _ => self,
        }
    }

    /// Whether an ordered call is complete when it returns.
    pub const fn blocks(self) -> bool {
        use Function::*;
        !matches!(self.kind(), Kind::Collective(_, Form::Nonblocking | Form::Persistent))
            && !matches!(
                self,
                CommIdup | CommIdupWithInfo | FileIreadAll | FileIreadAtAll | FileIwriteAll | FileIwriteAtAll
            )
    }

    /// Whether it is MPI-IO, whose bytes sent and received are those written and read.
    #[inline]
    pub const fn is_io(self) -> bool {
        matches!(self.kind(), Kind::Io | Kind::CollectiveIo)
    }

    /// Whether no rank can leave before all have entered, provided that the call moves data or has none to move.
    pub const fn synchronizes(self) -> bool {
        use Function::*;
        matches!(self, Barrier | Allreduce | Allgather | Allgatherv | Alltoall | ReduceScatter | ReduceScatterBlock)
            || matches!(self, CommSplit | CommSplitType | WinCreate | WinAllocate | WinAllocateShared)
            || matches!(self, NcclAllReduce | NcclAllGather | NcclReduceScatter | NcclAlltoAll)
            || matches!(
                self,
                TorchAllReduce | TorchAllGather | TorchReduceScatter | TorchBarrier | TorchMonitoredBarrier
            )
    }
}

/// The op of a reduction or an accumulation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
pub enum Op {
    Sum,
    Prod,
    Max,
    Min,
    Land,
    Lor,
    Lxor,
    Band,
    Bor,
    Bxor,
    MaxLoc,
    MinLoc,
    User,
}

impl Op {
    /// In the order of their codes.
    pub const ALL: [Self; 13] = {
        use Op::*;
        [Sum, Prod, Max, Min, Land, Lor, Lxor, Band, Bor, Bxor, MaxLoc, MinLoc, User]
    };

    /// As the users of that function know it.
    pub const fn name_in(self, function: Function) -> &'static str {
        match self {
            _ if !function.is_torch() => self.name(),
            Self::Sum => "ReduceOp.SUM",
            Self::Prod => "ReduceOp.PRODUCT",
            Self::Max => "ReduceOp.MAX",
            Self::Min => "ReduceOp.MIN",
            Self::Band => "ReduceOp.BAND",
            Self::Bor => "ReduceOp.BOR",
            Self::Bxor => "ReduceOp.BXOR",
            _ => self.name(),
        }
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Sum => "MPI_SUM",
            Self::Prod => "MPI_PROD",
            Self::Max => "MPI_MAX",
            Self::Min => "MPI_MIN",
            Self::Land => "MPI_LAND",
            Self::Lor => "MPI_LOR",
            Self::Lxor => "MPI_LXOR",
            Self::Band => "MPI_BAND",
            Self::Bor => "MPI_BOR",
            Self::Bxor => "MPI_BXOR",
            Self::MaxLoc => "MPI_MAXLOC",
            Self::MinLoc => "MPI_MINLOC",
            Self::User => "a user-defined op",
        }
    }
}
