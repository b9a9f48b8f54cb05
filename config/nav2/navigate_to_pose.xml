<!-- Nav2's behaviour tree for a car. It plans anew only if the path is blocked, and never spins. -->
<root BTCPP_format="4" main_tree_to_execute="DriveToPose">
  <BehaviorTree ID="DriveToPose">
    <Sequence>
      <!-- Vehicles that the laser saw on an earlier drive may have left. -->
      <ClearEntireCostmap service_name="global_costmap/clear_entirely_global_costmap"/>
      <!-- A goal without a path fails here, so that a wrong click does not make the car reverse. -->
      <ComputePathToPose goal="{goal}" path="{path}" planner_id="GridBased" error_code_id="{compute_path_error_code}"/>
      <RecoveryNode number_of_retries="6">
        <PipelineSequence>
          <RateController hz="2.0">
            <Fallback>
              <ReactiveSequence>
                <Inverter>
                  <GlobalUpdatedGoal/>
                </Inverter>
                <IsPathValid path="{path}"/>
              </ReactiveSequence>
              <ComputePathToPose goal="{goal}" path="{path}" planner_id="GridBased" error_code_id="{compute_path_error_code}"/>
            </Fallback>
          </RateController>
          <FollowPath path="{path}" controller_id="FollowPath" error_code_id="{follow_path_error_code}"/>
        </PipelineSequence>
        <ReactiveFallback>
          <GoalUpdated/>
          <RoundRobin>
            <Sequence>
              <ClearEntireCostmap service_name="local_costmap/clear_entirely_local_costmap"/>
              <ClearEntireCostmap service_name="global_costmap/clear_entirely_global_costmap"/>
              <Wait wait_duration="2"/>
            </Sequence>
            <BackUp backup_dist="3.0" backup_speed="1.0"/>
          </RoundRobin>
        </ReactiveFallback>
      </RecoveryNode>
    </Sequence>
  </BehaviorTree>
</root>
