-- The submit filter of the strict test bed. It requires --constraint and refuses --mem.

function slurm_job_submit(job, partitions, uid)
    if job.features == nil or job.features == "" then
        slurm.log_user("Every job must name its type of node. Add --constraint=cpu or --constraint=gpu.")
        return slurm.ERROR
    end
    if job.min_mem_per_node ~= nil then
        slurm.log_user("This site does not accept --mem. A job's memory follows from its CPUs.")
        return slurm.ERROR
    end
    return slurm.SUCCESS
end

function slurm_job_modify(request, job, partitions, uid)
    return slurm.SUCCESS
end
